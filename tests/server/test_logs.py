import json
import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, logging, warnings
from pausemesh.core import Continuations, Refusal
from pausemesh.server.logs import configure_logs
from pausemesh.server.settings import load_settings
from pausemesh.store import open_store

configure_logs("debug")
ours, library = logging.getLogger("pausemesh.test"), logging.getLogger("library")

async def main():
    async with open_store(load_settings().store_address) as store:
        c = Continuations(store)
        p = await c.pause("PRIVATE question", choices=["PRIVATE answer"])
        print(p.token)
        try:
            await c.resume(p.id, "PRIVATE mistake", token=p.token)
        except Refusal:
            ours.exception("refused")
        view = await c.resume(p.id, "PRIVATE answer", token=p.token)
        ours.debug("answered", extra={"facts": {"version": view.version, "view": view}})
        ours.info("slip %s at postgresql://me:PRIVATE@db/x", p.token, extra={"facts": {"t": p.token}})
        library.error("body %s", view.to_json(), exc_info=ValueError(view.answer), stack_info=True)
        warnings.warn(view.message)

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAUSEMESH_HOME", str(tmp_path_factory.mktemp("logs")))
        return subprocess.run(
            [sys.executable, "-c", SCRIPT], capture_output=True, encoding="utf-8", check=True
        )


@pytest.fixture
def lines(run):
    return [json.loads(line) for line in run.stderr.splitlines()]


def test_logs_are_json_lines_on_standard_error(run, lines):
    assert len(run.stdout.splitlines()) == 1
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert [(e["level"], e["version"]) for e in lines if e["message"] == "answered"] == [("debug", 2)]


def test_no_token_question_or_answer_is_logged_even_at_debug(run):
    assert "PRIVATE" not in run.stderr
    assert run.stdout.strip()[4:] not in run.stderr


def test_library_messages_are_withheld(lines):
    theirs = [line for line in lines if not line["logger"].startswith("pausemesh")]
    assert {"library", "py.warnings"} <= {line["logger"] for line in theirs}
    assert all(line["message"] == "withheld" and line["at"] for line in theirs)


def test_an_exception_keeps_its_type_and_stack(lines):
    (line,) = [line for line in lines if line["message"] == "refused"]
    assert line["error"] == "Refusal"
    assert any(place.startswith("core/") for place in line["stack"])
