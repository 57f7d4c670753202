"""The tool schemas and the OpenAPI document keep what was published."""

import pytest

from support.interfaces import UPDATE, breaks, present, recorded


@pytest.mark.parametrize("name", ["tools", "tools-with-workspaces", "openapi"])
def test_the_interface_is_as_it_was_published(name):
    old, new = recorded(name), present()[name]
    assert breaks(old, new) == [], "This breaks existing clients. Keep the old form beside the new."
    assert new == old, f"The change is compatible. Record it with: {UPDATE}"


CREATE = "paths|/v1/continuations|post"
LIST = "paths|/v1/continuations|get"
GONE = object()


@pytest.mark.parametrize(
    ("name", "path", "value", "breaking"),
    [
        ("tools", "wait", GONE, True),
        ("tools", "fresh", {"inputSchema": {"required": ["id"]}}, False),
        ("tools", "pause|inputSchema|properties|note", GONE, True),
        ("tools", "pause|inputSchema|properties|fresh", {"type": "string"}, False),
        ("tools", "pause|inputSchema|properties|note|type", "integer", True),
        ("tools", "pause|inputSchema|properties|note|type", ["string", "null"], False),
        ("tools", "pause|inputSchema|properties|note|maxLength", 5, True),
        ("tools", "pause|inputSchema|required", ["message", "note"], True),
        ("tools", "pause|inputSchema|required", [], False),
        ("tools", "pause|inputSchema|properties|kind|enum", ["input"], True),
        ("tools", "pause|inputSchema|properties|kind|enum", GONE, False),
        ("tools", "pause|outputSchema|properties|status", GONE, True),
        ("tools", "pause|outputSchema|properties|status|type", ["string", "null"], True),
        ("tools", "pause|outputSchema|properties|fresh", {"type": "string"}, False),
        ("openapi", "paths|/healthz", GONE, True),
        ("openapi", f"{CREATE}|responses|201", GONE, True),
        ("openapi", f"{CREATE}|security", [{"other": []}], True),
        ("openapi", f"{CREATE}|security", [{"key": []}, {}], False),
        ("openapi", f"{LIST}|parameters|0", GONE, True),
        ("openapi", f"{LIST}|parameters|0|required", True, True),
        ("openapi", "components|schemas|Continuation|properties|answer", GONE, True),
        ("openapi", "components|schemas|Continuation|required", [], True),
        ("openapi", "components|schemas|Continuation|properties|fresh", {"type": "string"}, False),
    ],
)
def test_a_breaking_change_is_told_from_a_compatible_one(name, path, value, breaking):
    changed = parent = recorded(name)
    *above, last = (int(key) if key == "0" else key for key in path.split("|"))
    for key in above:
        parent = parent[key]
    if value is GONE:
        del parent[last]
    else:
        parent[last] = value
    assert bool(breaks(recorded(name), changed)) == breaking
