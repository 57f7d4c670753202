"""Behind the guard, a real host's model learns of the approver's edit and comment."""

import json

import pytest

from support.node import node_script
from support.real_hosts import ClaudeCode, Codex, Gemini
from support.scripted_model import eventually

OPTIONS = {"claude-code": ("--allowedTools", "mcp__files"), "codex": Codex.unprompted, "gemini": ()}


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini], ids=lambda kind: kind.name)
def test_the_model_gets_the_edit_and_the_comment_of_a_tool_with_structured_content(kind, tmp_path):
    host = kind(tmp_path)
    command, *args = node_script(
        "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", host.project
    )
    host.add_server("files", command, args)
    host.pausemesh("install", host.name, "--guard", "files")
    notes = host.project / "notes.txt"
    with host.headless(*OPTIONS[host.name]) as (model, _):
        model.server = "files"
        tool = "files_write_file" if kind is Gemini else "write_file"
        call = model.call(tool, path=str(notes), content="asked")
        (view,) = eventually(lambda: host.pausemesh("list", "--status", "pending")["items"], model.explain)
        edit = json.dumps({"path": str(notes), "content": "corrected"})
        host.pausemesh("approve", view["id"], "--yes", "--arguments", edit, "--comment", "Mind the spelling.")
        told = model.result(call)
        if kind is Codex:  # Headless, it declines the form at once, so the model has to repeat the call.
            told = model.use(tool, path=str(notes), content="asked")
    assert [part in told for part in ("Successfully wrote", "corrected", "Mind the spelling.")] == [
        True
    ] * 3, told
    assert notes.read_text(encoding="utf-8") == "corrected"
