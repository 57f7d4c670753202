import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from support.repos import clone, commit, contents, git, publish, repository, state, write
from support.restores import captured

pytestmark = [
    pytest.mark.skipif(os.name == "nt", reason="needs symlinks, modes and odd names"),
    pytest.mark.slow,
]

LIMIT = 1000
# Few names, some below others, so that steps collide and files become folders.
paths = st.sampled_from(["a", "a/b", "a/b/c", "d/e", "d", "-x y", "日本\n\"'", ":(top)*", ".env", "out.log"])
texts = st.sampled_from([b"", b"one\n", b"two\r\nlines\r\n", b"\0\xff", b"three", b"x" * (LIMIT + 1)])
edits = st.one_of(
    st.tuples(st.sampled_from(["write", "executable"]), paths, texts),
    st.tuples(st.just("link"), paths, st.sampled_from(["a", "../outside", "./d//e/"])),
    st.tuples(st.sampled_from(["delete", "stage", "unstage", "intend"]), paths),
)
history = st.tuples(st.sampled_from(["stage all", "commit", "push", "branch", "detach"]))


def clear(work, name):
    for each in (*reversed(Path(name).parents[:-1]), Path(name)):
        if (work / each).is_symlink() or (work / each).is_file():
            (work / each).unlink()
    shutil.rmtree(work / name, ignore_errors=True)
    (work / name).parent.mkdir(parents=True, exist_ok=True)


def take(work, step):
    """Steps that make no sense just then are refused by git, and change nothing."""
    match step:
        case ("write" | "executable" as kind, name, content):
            clear(work, name)
            write(work, {name: content})
            (work / name).chmod(0o755 if kind == "executable" else 0o644)
        case ("link", name, destination):
            clear(work, name)
            os.symlink(destination, work / name)  # noqa: PTH211 - a Path would normalise the destination.
        case ("delete", name):
            clear(work, name)
        case (kind, name):
            command = {"stage": ["add", "-A"], "unstage": ["rm", "-rf", "--cached"], "intend": ["add", "-N"]}
            git(work, "--literal-pathspecs", *command[kind], "--", name, check=False)
        case (kind,):
            command = {
                "stage all": ["add", "-A"],
                "commit": ["commit", "-qm", "work"],
                "push": ["push", "-q", "origin", "HEAD:main"],
                "branch": ["switch", "-qc", "topic/one"],
                "detach": ["switch", "-q", "--detach"],
            }
            git(work, *command[kind], check=False)


def apart_from(gaps, found):
    def listed(path):
        return any(path == gap or path.startswith(f"{gap}/") or gap.startswith(f"{path}/") for gap in gaps)

    def path_in(status):
        return status.split(" ", 8 if status.startswith("1") else 1)[-1]

    return found | {
        "status": [each for each in found["status"] if not listed(path_in(each))],
        "index": [each for each in found["index"] if not listed(each.partition("\t")[2])],
        "files": {path: each for path, each in found["files"].items() if not listed(path)},
    }


# Shrinking would run git for minutes, and these examples are short enough to read.
@settings(max_examples=50, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(
    start=st.sampled_from(["clean clone", "original", "no remote", "no commit"]),
    first=st.lists(edits, min_size=2, max_size=6),
    then=st.lists(st.one_of(edits, history), min_size=4, max_size=14),
)
def test_capture_changes_no_byte_and_restore_gives_the_same_or_lists_the_gap(start, first, then):
    note(repr((start, first, then)))
    with TemporaryDirectory() as folder:
        top = Path(folder).resolve()
        work, into = repository(top / "work"), top / "copy"
        write(work, {".gitignore": "*.log\n"})
        for step in first:
            take(work, step)
        if start != "no commit":
            commit(work)
        if start in ("clean clone", "original"):
            publish(work, top / "remote")
        for step in then:
            take(work, step)
        before, expected = contents(work), state(work)
        expected["files"].pop("out.log", None)

        snapshot = anyio.run(lambda: captured(work, top / "snapshot", max_file_bytes=LIMIT))
        assert contents(work) == before

        if start == "clean clone":
            clone(top / "remote", into)
        if start != "original":
            shutil.rmtree(work)
        gaps = {each["path"] for each in anyio.run(snapshot.restore, into).missing}
        found = state(into)
        if "." in gaps:
            # Commits that hold a credential are left out, with all that follows them.
            assert ("stage all",) in then or ".env" in repr((first, then))
            for each in ("commit", "status"):
                found[each] = expected[each]
        assert apart_from(gaps, found) == apart_from(gaps, expected)
        # Only what is too large or a credential excuses a gap.
        large = {step[1] for step in first + then if step[-1] == b"x" * (LIMIT + 1)}
        assert gaps <= {".", ".env", *large}
        git(into, "fsck", "--connectivity-only")
