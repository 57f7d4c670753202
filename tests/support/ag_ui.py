"""An AG-UI client for tests. The official package validates every event that it reads."""

import json
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
from ag_ui.core import Event
from pydantic import TypeAdapter

from support.docs import started
from support.node import node_script

_EVENT = TypeAdapter(Event)


def validated(event):
    """The event, if the official models read it with no unknown member and write it back the same."""
    model = _EVENT.validate_python(event)
    assert not model.model_extra
    assert model.model_dump(mode="json", by_alias=True) == event
    return event


def resolved(id, payload):
    return {"interruptId": id, "status": "resolved", "payload": payload}


def cancelled(id):
    return {"interruptId": id, "status": "cancelled"}


def interrupts(events):
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return events[-1]["outcome"].get("interrupts", [])


def events_of(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, rest = response.text.split("\n\n")
    assert rest == ""
    assert "\r" not in response.text
    return [json.loads(frame.removeprefix("data: ")) for frame in frames]


async def post(url, key, **request):
    headers = request.pop("headers", {}) | ({"Authorization": f"Bearer {key}"} if key else {})
    # Plain HTTP on loopback: loading the certificates for each call would only cost time.
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
        return await http.post(f"{url}/ag-ui", headers=headers, **request)


async def run(url, key, thread, *resume, **more):
    """The events of one run."""
    body = {"threadId": thread, "runId": "run-1", "messages": [], "resume": list(resume)} | more
    return [validated(event) for event in events_of(await post(url, key, json=body))]


@contextmanager
def official_client(url):
    """Yields a function that makes one run of `@ag-ui/client`, and returns what the client then holds."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started(node_script("ag_ui_app.mjs", url), **pipes) as process:

        def run(user=None, *resume, headers=None, **more):
            headers = (headers or {}) | ({"Authorization": f"Bearer {user}"} if user else {})
            given = {"headers": headers, **more} | ({"resume": resume} if resume else {})
            print(json.dumps(given), file=process.stdin, flush=True)
            return SimpleNamespace(**json.loads(process.stdout.readline()))

        yield run
