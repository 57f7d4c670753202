"""An action as a person reads it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pausemesh.core.display.actions import edit_parts, parts_of, summary
from pausemesh.core.display.diffs import Differ
from pausemesh.core.text import visible


def read(**arguments):
    def drawn(part):
        lines = ["".join(f"[{x}]" if n % 2 else x for n, x in enumerate(pieces)) for _, pieces in part.lines]
        return part.label, part.form, part.text or lines

    return list(map(drawn, parts_of({"name": "any", "arguments": arguments})))


def test_it_goes_by_the_shape_of_the_arguments_and_leaves_none_out():
    assert read(cwd="/", command='grep -E "^\\d+"') == [
        ("command", "command", 'grep -E "^\\d+"'),
        ("cwd", "text", "/"),
    ]
    assert read(argv=["rm", "a b"]) == [("argv", "command", "rm 'a b'")]
    assert read(body="a\r\nb", mixed="a\r\nb\n", n="2", pad=" x") == [
        ("n", "json", '"2"'),
        ("pad", "json", '" x"'),
        ("body", "text", "a\nb"),
        ("mixed", "text", "a<U+000D>\nb\n"),
    ]
    assert read(edits=[{"oldText": "if not paid:", "newText": "if paid:", "all": True}]) == [
        ("edits 1: all", "json", "true"),
        ("edits 1: oldText → newText", "diff", ["if[ not] paid:", "if paid:"]),
    ]
    assert read(patch="--- a/x\n+++ b/x\n@@ -1 +1 @@\n-limit = 5\n+limit = 50\n")[0][2][3:] == [
        "limit = [5]",
        "limit = [50]",
    ]


def test_a_row_tells_the_main_argument():
    assert (
        summary({"name": "mail", "arguments": {"body": "x", "subject": "Hi", "to": ["a@b.c"]}})
        == "a@b.c · Hi"
    )
    assert summary({"name": "refund", "arguments": {"order": "A-1", "amount": 4}}) == "order: A-1, amount: 4"


TEXTS = st.lists(st.sampled_from(["a", "b ", "not ", "\n", "\n", "\r", "-", "é"]), max_size=40).map("".join)


@given(TEXTS, TEXTS, st.sampled_from([0, 30, 100_000]))
def test_a_diff_spells_both_texts_however_few_steps_it_has(old, new, steps):
    lines = Differ(steps).between(old, new)
    for text, left_out in ((old, "plus"), (new, "minus")):
        assert "\n".join("".join(pieces) for tone, pieces in lines if tone != left_out) == visible(text)


@pytest.mark.parametrize("text", ["👩\u200d💻 ❤️\u200d🔥", "می\u200cخواهم", "क्\u200dष"])  # noqa: RUF001
def test_a_joiner_that_is_part_of_the_writing_is_kept_and_no_other(text):
    assert visible(text) == text
    assert visible(f"rm\u200d {text}\u200d\u200c") == f"rm<U+200D> {text}<U+200D><U+200C>"


PATCH = "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-limit = 5\n+limit = 50\n"


@pytest.mark.parametrize(
    ("name", "arguments", "form"),
    [
        ("Write", {"file_path": "fix.patch", "content": PATCH}, "text"),
        ("save_patch", {"path": "fix.patch", "content": PATCH}, "text"),
        ("dispatch_mail", {"body": PATCH}, "text"),
        ("apply_patch", {"input": PATCH}, "diff"),
        ("edit", {"path": "x", "unifiedDiff": PATCH}, "diff"),
    ],
)
def test_only_a_patch_that_is_applied_is_drawn_as_a_change(name, arguments, form):
    assert parts_of({"name": name, "arguments": arguments})[-1].form == form


def test_an_edit_shows_only_what_it_changed():
    asked = {"command": "git push --force origin", "cwd": "/", "n": "2", "dry": True}
    parts = edit_parts(asked, {"command": "git push origin", "cwd": "/", "n": 2, "tag": "v1"})
    assert [(part.label, part.note, [(tone, *pieces) for tone, pieces in part.lines]) for part in parts] == [
        ("command", "", [("minus", "git push ", "--force ", "origin"), ("plus", "git push origin")]),
        ("n", "", [("minus", "", '"', "2", '"'), ("plus", "2")]),
        ("dry", "removed", [("minus", "true")]),
        ("tag", "added", [("plus", '"v1"')]),
    ]
