import pytest

from pausemesh.policy.file import PolicyFile
from pausemesh.policy.rules import PolicyError

ASK = '# Ours\n[[rule]]\nname = "a"\ndecision = "ask"\ncommand = "rm"\n\n[[rule]]\ndecision = "ask"\n'


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (ASK + 'comand = "x"', 9, "Did you mean `command`"),
        (ASK + "command = \u201cx\u201d", 9, "straight quotes"),
        (ASK + 'command = "a && b"', 9, "one command"),
        (ASK + "command = []", 9, "empty"),
        (ASK + 'tool = "Bash"', 9, '"shell"'),
        (ASK + 'tool = "x"\nname = "a"', 10, "two rules"),
        (ASK + 'tool = "x"\ndefault = "deny"', 10, "top of the file"),
        (ASK + 'tool = "x"\napprovals = true', 10, "whole number"),
        (ASK + 'tool = "x"\nexpires_in = "soon"', 10, "duration"),
        (ASK + 'tool = "x"\nunless = { commands = "y" }', 10, "Did you mean `command`"),
        (ASK + "when = { amount = { minimum = 5 } }", 9, "properties"),
        (ASK + "when = { properties = { a = { minimun = 5 } } }", 9, "`minimum`"),
        (ASK + 'when = { properties = { a = { minimum = "5" } } }', 9, "number"),
        (ASK, 7, "matches on nothing"),
        ('[rule]\ndecision = "ask"', 1, "double brackets"),
        ('\ndefault = "block"', 2, '"deny"'),
        ('[groups]\ndefault = "deny"', 2, "above [groups]"),
        ('[[rule]]\ndecision = "allow"\ntool = "x"\napprovals = 2', 4, "no effect"),
    ],
)
def test_an_invalid_policy_is_refused_with_its_line(tmp_path, text, line, cause):
    (path := tmp_path / "policy.toml").write_text(text, encoding="utf-8")
    with pytest.raises(PolicyError) as caught:
        PolicyFile(path).read()
    assert f"policy.toml, line {line}: " in str(caught.value)
    assert cause in str(caught.value)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = ASK + 'tool = "x"\n'
    (tmp_path / "a").write_text(text, encoding="utf-8")
    (tmp_path / "b").write_text(text.replace('"ask"', '"Ask "'), encoding="utf-8-sig", newline="\r\n")
    assert PolicyFile(tmp_path / "a").read().rules == PolicyFile(tmp_path / "b").read().rules


def test_only_the_default_file_may_be_missing(tmp_path):
    assert PolicyFile(tmp_path / "none", optional=True).read() is None
    (tmp_path / "link").symlink_to(tmp_path / "none")
    for file in (PolicyFile(tmp_path / "none"), PolicyFile(tmp_path / "link", optional=True)):
        with pytest.raises(PolicyError, match="cannot be read"):
            file.read()
