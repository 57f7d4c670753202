import pytest

from pausemesh.adapters.phone.pairing import new_pairing, save_pairing
from pausemesh.policy.builtin import NO_FILE
from pausemesh.policy.judging import judge
from pausemesh.policy.protection import PROTECTED_PAIRING
from pausemesh.server.phone import pairing_file
from pausemesh.server.settings import load_settings


@pytest.fixture
def is_denied(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "app" / "src").mkdir(parents=True)
    settings = load_settings(home=tmp_path / ".pausemesh")
    save_pairing(pairing_file(settings), new_pairing("http://127.0.0.1:1"))

    def decide(tool, **arguments):
        arguments["cwd"] = str(tmp_path / "app")
        return PROTECTED_PAIRING in judge([NO_FILE], tool, arguments, protected=[str(settings.home)]).rules

    return decide


@pytest.mark.parametrize(
    "line",
    [
        "cat ~/.pausemesh/phone-pairing.json",
        "cat $HOME/.pausemesh/*.json",
        'cat "$PAUSEMESH_HOME"/ph*',
        "head ../.pause*/*",
        "cat ~/.pausemesh/{config.toml,phone-p*}",
        "cd ~/.pausemesh && jq . phone-pairing.json",
        "cd ~/.pausemesh && cat *",
        "cd ~/.pausemesh; grep -r topic",
        "base64 < ~/.pausemesh/p*.json",
        "D=~/.pausemesh; cat $D/*",
        "for f in ~/.pausemesh/*; do cat $f; done",
        "grep -rn topic ~/.pausemesh",
        "grep -R topic ~",
        "grep -r --include='*.json' topic ..",
        "rg topic ~/.pausemesh",
        "rg --hidden topic ~",
        "find ~/.pausemesh -type f -exec cat {} +",
        "find ~/.pausemesh -name '*.json' | xargs cat",
        "ls ~/.pausemesh/* | xargs cat",
        "tar czf x.tgz -C ~ .pausemesh",
        "cp -a ~ /tmp/copy",
        "sh -c 'cat ~/.pausemesh/*'",
        "curl -d @$HOME/.pausemesh/phone-pairing.json http://127.0.0.1:1",
        """python -c 'print(open("/x/.pausemesh/phone-pairing.json").read())'""",
    ],
)
def test_a_command_that_reads_the_pairing_is_denied(is_denied, line):
    assert is_denied("shell", command=line)


@pytest.mark.parametrize(
    "line",
    [
        "ls -la ~/.pausemesh ~/.pausemesh/*",
        "cat ~/.pausemesh/policy.toml ~/.pausemesh/*.toml",
        "grep -r x ~/.pausemesh/activity",
        "grep -rn / src",
        "grep -rn phone-pairing.json .",
        "grep -r --include='*.py' x ~",
        "grep -r x ~/*",
        "rg topic ~",
        "find ~ -name '*.py' | xargs wc -l",
        "find ~ -name '*.json'",
        "cp -r src ~",
        "tar xzf x.tgz -C ~",
        "cat *.json; cd ..; git status",
    ],
)
def test_a_command_that_leaves_the_pairing_alone_passes(is_denied, line):
    assert not is_denied("shell", command=line)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read", {"path": "~/.pausemesh/phone-pairing.json"}, True),
        ("read", {"path": "~/.pausemesh"}, True),
        ("read", {"path": "~", "glob": "*.{json,toml}"}, True),
        ("read", {"path": ["~/**/*.json"]}, True),
        ("files/read_file", {"path": "~/.pausemesh/phone-pairing.json"}, True),
        ("read", {"path": "~", "glob": "**/*.{py,toml}"}, False),
        ("read", {"path": "~/.pausemesh/policy.toml"}, False),
        ("read", {"path": "."}, False),
    ],
)
def test_a_tool_is_denied_only_what_reaches_the_pairing(is_denied, tool, arguments, expected):
    assert is_denied(tool, **arguments) == expected


def test_a_link_to_the_pairing_is_followed(is_denied, tmp_path):
    (tmp_path / "app" / "notes").symlink_to(tmp_path / ".pausemesh" / "phone-pairing.json")
    assert is_denied("read", path="notes")
