import subprocess
import sys

import pytest

from pausemesh.core.display.actions import losses_as_text, parts_of, with_diffs
from pausemesh.core.display.losses import loss_lines, loss_summary
from pausemesh.core.display.summaries import reported
from support.activity import LOSSES, OVERWRITTEN, WRITE, pause_with


def test_each_loss_has_a_line():
    assert loss_lines([*LOSSES, *OVERWRITTEN, {"kind": "other", "name": "12 more files"}]) == [
        "notes.txt (14 KB): undo can bring it back",
        ".env (120 bytes): cannot be brought back, because it looks like a credential",
        "drafts (folder, 1,200 files, 3.4 MB): undo can bring it back",
        '"Fix the totals" (commit 1a2b3c4d by Ann Lee)',
        "app.py (overwritten, 15 bytes): undo can bring it back",
        "12 more files",
    ]


@pytest.mark.parametrize(
    ("losses", "summary"),
    [
        ([], ""),
        (LOSSES, "2 files (14 KB), 1 folder (1,200 files, 3.4 MB) and 1 commit; .env cannot be brought back"),
        ([LOSSES[0], {"kind": "file", "name": "a"}], "2 files"),
        ([LOSSES[1]] * 3, "3 files (360 bytes); none of it can be brought back"),
        ([LOSSES[0], *[LOSSES[1]] * 4], "5 files (14 KB); .env, .env and 2 more cannot be brought back"),
        ([LOSSES[3], {"kind": "other", "name": "12 more commits"}], "1 commit and 12 more commits"),
    ],
)
def test_the_summary_counts_each_kind(losses, summary):
    assert loss_summary(losses) == summary


@pytest.mark.parametrize(
    ("size", "said"), [(1, "1 byte"), (999, "999 bytes"), (1000, "1 KB"), (999_600, "1 MB"), (10**12, "1 TB")]
)
def test_a_size_is_rounded(size, said):
    assert loss_lines([{"kind": "file", "name": "a", "bytes": size}]) == [f"a ({said})"]


def test_a_name_cannot_pose_as_the_words_around_it():
    loss = {"kind": "file", "name": "a: undo can bring it back\n\u202e", "saved": False, "why": "x\x1b\ny"}
    assert loss_lines([loss]) == [
        '"a: undo can bring it back\\n<U+202E>": cannot be brought back, because x<U+001B><U+000A>y'
    ]
    assert loss_summary([loss]).isprintable()


def test_the_wording_loads_no_third_party_package():
    code = "import sys, pausemesh.core.display.losses; assert not {'pydantic', 'anyio'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("name", "secondary"), [("app.py", ["content"]), ("pp.py", [])])
def test_content_is_secondary_only_beside_a_patch_of_its_file(name, secondary):
    parts = parts_of(WRITE, [OVERWRITTEN[0] | {"name": name}])
    assert [part.label for part in parts if part.is_secondary] == secondary


@pytest.mark.parametrize(("old", "is_spelled_out"), [("a\r\n", False), ("a\n", True)])
def test_line_ends_show_only_where_they_differ(old, is_spelled_out):
    lines = losses_as_text([{"kind": "file", "name": "a", "patch": f"@@ -1 +1 @@\n-{old}+b\r\n"}])
    assert ("<U+000D>" in lines[-1]) is is_spelled_out


def test_a_huge_patch_is_shown_whole():
    ((_, lines),) = with_diffs([{"kind": "file", "name": "a", "patch": "-old\n" * 50_000}])
    assert [line.pieces[0].count("-old") for line in lines] == [50_000]


@pytest.mark.parametrize(
    "lines",
    [
        "+API_KEY=hunter2hunter2",
        "-password: hunter2hunter2",
        "+  token: hunter2hunter2",
        "-SECRET_VALUE=hunter2hunter2",
        "-ghp_hunter2hunter2hunter2hunter2",
        "------BEGIN PRIVATE KEY-----\n" + "-hunter2hunter2hunter2\n" * 4 + "------END PRIVATE KEY-----",
    ],
)
async def test_a_credential_in_a_patch_is_not_reported(agent, lines):
    view = await pause_with(agent, [{"kind": "file", "name": "a", "patch": f"@@ -1 +1 @@\n{lines}\n"}])
    assert "hunter2" not in str(reported(view).to_json())


async def test_a_patch_without_credentials_is_reported_as_it_is(agent):
    view = await pause_with(agent, OVERWRITTEN, WRITE)
    assert reported(view) is view
