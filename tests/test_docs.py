"""The manual is true: its examples run, its links lead somewhere, and it leaves nothing out."""

import ast
import dataclasses
import importlib
import inspect
import os
import re
import shlex
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import get_args

import anyio
import click
import pytest

from pausemesh.cli.group import pausemesh
from pausemesh.cli.install.hosts import HOSTS
from pausemesh.core import Caller, Continuation, Continuations, Operations
from pausemesh.core.errors import Code
from pausemesh.server.settings import Settings
from pausemesh.store import open_store
from support import repos
from support.activity import changed, held_call, log_call
from support.agent import Agent
from support.cli import cli, cli_json
from support.docs import (
    FENCE,
    PAGES,
    ROOT,
    blocks,
    example,
    read,
    run_python,
    run_shell,
    with_pausemesh_on_path,
)

pytestmark = pytest.mark.slow

BLOCKS = [block for page in PAGES for block in blocks(page)]
LINK = re.compile(r'\]\(([^)\s]+)(?: "(\w+)")?\)')

PYTHON = [
    ("README.md", "Use it"),
    ("guides/get-started.md", "In Python"),
    ("guides/require-approval-for-a-function.md", "Add the decorator"),
    ("guides/require-approval-for-a-function.md", "Keep tenants apart"),
    ("guides/require-approval-for-a-function.md", "Ask for a value"),
    ("guides/test-your-gated-code.md", "Approve or deny every call"),
    ("reference/python.md", "Connect"),
    ("reference/a2a.md", "In your own agent"),
    ("reference/ag-ui.md", "In your own agent"),
]
# What each must print.
SHELL = {
    ("README.md", "Use it"): r"the hook.*\bask\b.*deployed",
    ("guides/guard-a-coding-agent.md", "Install the hook"): r"settings\.json.*\bask\b",
    ("guides/get-started.md", "In a host"): r"Claude Code starts.*Asked.*Approved",
    ("guides/get-started.md", "For a team"): r"Deploy billing\?.*pproved",
    ("guides/answer-questions.md", "In a terminal"): r"Deploy billing\?.*pproved",
    ("guides/choose-what-needs-approval.md", "Create a policy file"): r"policy\.toml.*force-push",
    ("guides/get-notified.md", "Configure the destinations"): r"Did this reach you\?",
    ("reference/cli.md", "Command line"): r"Which region\?.*eu",
    ("guides/require-approval-for-a-command.md", "Wrap the command"): r"deployed --replicas 2",
    ("guides/require-approval-for-a-command.md", "Ask for a value"): r"\neu\n$",
    ("reference/install.md", "Install and doctor"): r"claude_desktop_config\.json.*stdio",
    ("guides/connect-a-host.md", "Use a team's server"): r"config\.toml.*MCP_KEY_PAUSEMESH",
    ("reference/http.md", "HTTP server"): r'"status": ?"pending"',
    ("reference/apps.md", "With a team's server"): r"vouching for \*@example\.com",
    ("reference/access.md", "API keys"): r"approver .* ops\n.*Revoked",
    ("reference/rest.md", "An approval, start to finish"): r"resumed\ntrue\ndone\n",
    ("guides/back-up-and-move-a-store.md", "Remove old records"): r"Would remove 0",
    ("guides/tie-an-approval-to-files.md", "Ask with a workspace"): r"running",
}
# The pages on speed and testing have commands that take minutes, or run this suite.
LONG = {"performance.md", "testing.md"}
CANNOT_RUN = {
    ("README.md", "PauseMesh", "sh"): "installs packages and runs this suite",
    ("guides/answer-questions.md", "In the browser", "sh"): "serves until Ctrl-C",
    ("guides/answer-questions.md", "As they arrive", "sh"): "needs a terminal, and runs until Ctrl-C",
    ("guides/answer-from-your-phone.md", "Pair the phone", "sh"): "sends to the public ntfy server",
    ("guides/ask-in-your-own-a2a-agent.md", "Wrap the executor", "python"): "names your executor",
    ("guides/ask-in-your-own-ag-ui-app.md", "Change the endpoint", "python"): "names your agent",
    ("guides/back-up-and-move-a-store.md", "Back up and restore PostgreSQL", "sh"): "names your database",
    ("guides/back-up-and-move-a-store.md", "Move to another store", "sh"): "names your database",
    ("guides/get-notified.md", "Receive a webhook", "python"): "is a line of your request handler",
    ("guides/get-started.md", "Install", "sh"): "installs packages, as .ci/check_package.py does",
    ("guides/guard-an-mcp-server.md", "Put the guard in front of a server", "sh"): "needs a server to wrap",
    ("guides/run-a-server-for-a-team.md", "Connect people and agents", "sh"): "names your server",
    ("guides/run-it-in-production.md", "Run it as a service", "sh"): "adds a user, and installs packages",
    ("guides/suspend-an-agent-run.md", "Try an example", "sh"): "installs packages",
    ("guides/tie-an-approval-to-files.md", "Keep snapshots in a bucket", "sh"): "names your bucket",
    ("guides/tie-an-approval-to-files.md", "Restore on another machine", "sh"): "names your remote",
    ("guides/use-postgresql.md", "Create the tables and start the servers", "sh"): "names your database",
    ("guides/use-postgresql.md", "Keep the servers from rewriting history", "sh"): "names your database",
    ("reference/a2a.md", "The compatibility kit", "sh"): "needs a checkout of the kit",
    ("reference/ag-ui.md", "Example", "sh"): "only starts the server for the JavaScript",
    ("reference/mcp.md", "Over HTTP", "sh"): "only starts the server for the Python",
    ("reference/telemetry.md", "Telemetry", "sh"): "installs packages, and names your collector",
}


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    titles = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(group=pausemesh, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def options(command):
    return [param for param in command.params if isinstance(param, click.Option) and not param.hidden]


def sources_of_tests():
    found = (path for path in (ROOT / "tests").rglob("*.py") if "node_modules" not in path.parts)
    return "".join(path.read_text(encoding="utf-8") for path in found)


@contextmanager
def approving(where):
    """A person who approves, and gives `ask` its first choice, unless the example answers it itself."""
    over = threading.Event()

    async def approve():
        async with open_store(where) as store:
            person = Continuations(store, Caller("ops", "approver"))
            while not over.is_set():
                for view in (await person.list(status="pending")).items:
                    ours = view.requested_by["name"] == "local" and view.thread != "by-hand"
                    if ours and view.kind == "approval":
                        await person.resume(view.id, {"approved": True})
                    elif ours and view.call:
                        await person.resume(view.id, view.choices[0])
                await anyio.sleep(0.1)

    with ThreadPoolExecutor(1) as thread:
        approver = thread.submit(anyio.run, approve)
        try:
            yield
        finally:
            over.set()
            approver.result()


@pytest.fixture
def reader(tmp_path, where):
    """Runs shell code in a checkout, as a user whose home directory is a scratch folder."""
    if os.name != "posix":
        pytest.skip("The shell examples are for a POSIX shell")
    checkout = tmp_path / "src" / "billing"
    repos.repository(checkout, {"deploy.sh": '#!/bin/sh\necho deployed "$@"\n'})
    (checkout / "deploy.sh").chmod(0o755)
    env = with_pausemesh_on_path() | {"HOME": str(tmp_path), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    for name in ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        env.pop(name, None)
    cli("pause", "Deploy billing?", "--action", '{"name": "deploy"}', "--thread", "by-hand")

    def run(code):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        for written, here in {
            "8787": str(port),
            "pausemesh serve": f"pausemesh serve --port {port}",
            "approve k3v9": "approve --yes k3v9",
            "k3v9": "$(pausemesh list --json | jq -r '.items[0].id')",
        }.items():
            code = code.replace(written, here)
        with approving(where):
            return run_shell(code, cwd=checkout, env=env)

    return run


@pytest.mark.parametrize(("page", "heading"), PYTHON)
async def test_a_python_example_prints_what_it_says(page, heading, where):
    with approving(where):
        await run_python(example(page, heading), PAUSEMESH_OPEN_BROWSER="false")


async def test_the_example_with_a_connection_pool_runs(postgres_url):
    cli("migrate", "--store", postgres_url)
    code = example("reference/postgres.md", "With your own connection pool")
    await run_python(code, PAUSEMESH_STORE=postgres_url)


async def test_the_traced_service_of_the_docs_pauses(store):
    names = {"store": store}
    exec(example("reference/telemetry.md", "In your own program"), names)
    assert (await names["continuations"].pause("Which region?")).status == "pending"


@pytest.mark.parametrize(("page", "heading"), SHELL)
def test_a_shell_example_runs(page, heading, reader):
    printed = reader(example(page, heading, "sh"))
    assert re.search(SHELL[page, heading], printed, re.DOTALL), printed


def test_the_log_guide_lists_what_an_agent_did(reader, home):
    log_call(home, "pytest -q")
    id = log_call(home, "python tidy.py", changed=changed(notes="deleted"), can_undo=True)
    listed = reader(example("guides/see-what-an-agent-did.md", "In a terminal", "sh"))
    assert re.search(f"tidy.py\n +deleted +notes\n.*pausemesh undo {id}\n.*pytest -q", listed), listed
    assert reader(example("guides/see-what-an-agent-did.md", "In a script", "sh")) == "python tidy.py\n"


@pytest.fixture
def coder(reader, tmp_path):
    """An agent behind the hook, in the reader's checkout, which has uncommitted work."""
    checkout = tmp_path.resolve() / "src" / "billing"
    tidy = "import os\nos.remove('notes.txt')\nopen('src/app.py', 'w').write('x = 0')\n"
    repos.write(checkout, {"scripts/tidy.py": tidy, "src/app.py": "x = 1\n", ".gitignore": "data/\n.env\n"})
    repos.commit(checkout)
    work = {"notes.txt": "Monday\n", "src/app.py": "x = 2\n", "drafts/plan.md": "plan\n"}
    repos.write(checkout, work | {".env": "KEY=abc\n", "data/sales.csv": "1\n"})
    return Agent(checkout)


def assert_shown(page, heading, printed):
    """Each line of the output under this heading was really printed, apart from ids, times and typing."""

    def lines(text):
        text = re.sub(r", \d{4}-.*?\)|\b[0-9a-f]{10}\b", "", text)
        return {line for line in text.splitlines() if line and not line.startswith(("$ ", "Undo it?"))}

    assert lines(example(page, heading, "text")) <= lines(printed), printed


def undoing(code, id):
    return code.replace("pausemesh undo", "pausemesh undo --yes").replace("9dbf8ed413", id)


TIDY = f"{shlex.quote(sys.executable)} scripts/tidy.py"


def test_the_readmes_deletion_is_undone_as_shown(coder, reader):
    coder.run("rm -r drafts")
    assert_shown("README.md", "Use it", "\n".join([*coder.told, reader("pausemesh undo --yes")]))
    assert (coder.project / "drafts/plan.md").read_text(encoding="utf-8") == "plan\n"


def test_the_undo_guide_undoes_the_last_loss_as_shown(coder, reader):
    id = coder.run(TIDY)
    printed = reader(undoing(example("guides/get-work-back.md", "Undo the last loss", "sh"), id))
    printed = printed.replace(shlex.quote(sys.executable), "python")
    assert_shown("guides/get-work-back.md", "Undo the last loss", "\n".join([*coder.told, printed]))


def test_the_undo_guide_undoes_an_earlier_call(coder, reader):
    id = coder.run(TIDY)
    coder.run("rm -r drafts")
    reader(undoing(example("guides/get-work-back.md", "Undo another call", "sh"), id))
    assert [(coder.project / name).exists() for name in ("notes.txt", "drafts")] == [True, False]


def test_the_undo_guide_forces_a_file_that_changed_again(coder, reader):
    id = coder.run(TIDY)
    repos.write(coder.project, {"notes.txt": "Tuesday\n"})
    refused = reader("! pausemesh undo --yes")
    assert_shown("guides/get-work-back.md", "If a file has changed again", refused)
    reader(undoing(example("guides/get-work-back.md", "If a file has changed again", "sh"), id))
    assert (coder.project / "notes.txt").read_text(encoding="utf-8") == "Monday\n"


def test_the_undo_guide_writes_the_files_into_a_folder(coder, reader):
    code = example("guides/get-work-back.md", "Get the files without touching the project", "sh")
    reader(undoing(code, coder.run(TIDY)))
    assert (coder.project.parent / "rescued/notes.txt").read_text(encoding="utf-8") == "Monday\n"
    assert not (coder.project / "notes.txt").exists()


def test_the_undo_guide_shows_the_loss_of_an_ignored_file(coder):
    coder.run(f"""{shlex.quote(sys.executable)} -c 'import os; os.remove("data/sales.csv")'""")
    assert_shown("guides/get-work-back.md", "If the work was not saved", "\n".join(coder.told))


def test_explain_lists_the_losses_as_shown(coder, reader):
    printed = reader("pausemesh policy explain --command 'rm -rf drafts .env'")
    assert_shown("reference/policy.md", "Commands", printed)


def test_the_backup_guide_takes_a_backup_and_restores_it(reader):
    reader(example("guides/back-up-and-move-a-store.md", "Back up SQLite", "sh"))
    code = example("guides/back-up-and-move-a-store.md", "Restore SQLite", "sh")
    # The reader's own store is open, since someone is approving in it.
    printed = reader(code.replace("--restore", '--yes --store "$PWD/trial/pausemesh.db" --restore'))
    assert re.search("1 waiting question cancelled.*is kept as", printed, re.DOTALL), printed


def test_the_audit_example_writes_its_file(reader):
    assert "Deploy billing?" in reader(example("reference/upkeep.md", "The audit", "sh") + "cat audit.csv")


def test_the_team_page_lets_only_on_call_approve_a_deploy(reader, home):
    policy = example("guides/run-a-server-for-a-team.md", "Say who approves", "toml")
    (home / "policy.toml").write_text(policy, encoding="utf-8")
    approve = """
    ID=$(PAUSEMESH_API_KEY=$BOB pausemesh list --for-me --json | jq -r '.items[0].id')
    ANN=$(PAUSEMESH_URL= pausemesh key add ann --role approver --for ann@example.com)
    PAUSEMESH_API_KEY=$ANN pausemesh approve --yes $ID || echo "not Ann"
    PAUSEMESH_API_KEY=$BOB pausemesh approve --yes $ID
    PAUSEMESH_API_KEY=$BOT pausemesh run "Deploy billing?" -k r42 -- ./deploy.sh production
    """
    printed = reader(example("guides/run-a-server-for-a-team.md", "Say who approves", "sh") + approve)
    assert re.search("not Ann.*deployed production", printed, re.DOTALL), printed
    assert printed.count("deployed production") == 1


def test_the_team_pages_settings_are_accepted(home):
    settings = example("guides/set-up-single-sign-on.md", "Register PauseMesh with the provider", "toml")
    settings += example("guides/approve-from-slack.md", "Create the Slack app", "toml")
    (home / "config.toml").write_text(settings, encoding="utf-8")
    assert cli_json("list")["items"] == []


def test_the_policy_guides_rules_decide_as_it_says(reader, home):
    rules = [
        block.code for block in blocks("guides/choose-what-needs-approval.md") if block.language == "toml"
    ]
    (home / "policy.toml").write_text("".join(rules), encoding="utf-8")
    code = example("guides/choose-what-needs-approval.md", "Test your rules", "sh")
    assert re.findall(r"^(allow|ask|deny)$", reader(code), re.MULTILINE) == re.findall(r"# (\w+)", code)


@pytest.mark.parametrize(
    ("tool", "hint", "decision"),
    [
        ("files/create_directory", "--no-read-only", "allow"),
        ("billing/export_customers", "--read-only", "ask"),
    ],
)
def test_the_guard_guides_rules_outweigh_the_servers_hint(tool, hint, decision, home):
    rules = example("guides/guard-an-mcp-server.md", "Choose which tools need approval", "toml")
    (home / "policy.toml").write_text(rules, encoding="utf-8")
    assert cli_json("policy", "explain", tool, hint)["decision"] == decision


async def test_the_guide_remembers_an_approval_and_forgets_it(reader, where):
    async with open_store(where) as store:
        await Continuations(store).perform("pause", held_call() | {"thread": "by-hand"})
    code = example("guides/stop-being-asked.md", "Remember an approval", "sh")
    code += example("guides/stop-being-asked.md", "See what is remembered, and end it", "sh")
    printed = await anyio.to_thread.run_sync(reader, code)
    assert re.search(r"remembered +until.*shell: rm \.env.*Forgot", printed, re.DOTALL), printed


def test_the_guides_rules_stop_the_questions(reader, home):
    rules = example("guides/stop-being-asked.md", "Switch off a built-in rule", "toml")
    rules += example("guides/stop-being-asked.md", "Allow it with a rule", "toml")
    (home / "policy.toml").write_text(rules, encoding="utf-8")
    code = example("guides/stop-being-asked.md", "Check what you have changed", "sh")
    assert re.findall(r"^(allow|ask|deny)$", reader(code), re.MULTILINE) == re.findall(r"# (\w+)", code)


def test_the_guides_lines_connect_every_host(reader):
    reader(example("guides/connect-a-host.md", "Add PauseMesh to the host", "sh"))
    checked = reader("pausemesh doctor")
    assert [host.title for host in HOSTS.values() if f"{host.title} starts" not in checked] == []


def test_every_example_is_run_or_says_why_it_cannot_be():
    named = re.findall(r'example\("([\w./-]+)", "([^"]+)"(?:, "(\w+)")?', sources_of_tests())
    run = {(page, heading, language or "python") for page, heading, language in named}
    run |= {(*each, "python") for each in PYTHON} | {(*each, "sh") for each in SHELL}
    code = {block[:3] for block in BLOCKS if block.language in ("python", "sh", "bash", "js")}
    assert {each for each in code - run if each[0] not in LONG} == set(CANNOT_RUN)


def test_even_an_example_that_cannot_run_uses_real_commands_and_flags():
    known = dict(commands())
    for block in BLOCKS:
        if block.language == "python":
            ast.parse(block.code)
        elif block.language == "sh":
            for line in re.findall(r"(?:^|[ (/])pausemesh ([^#|&)\n]*)", block.code.replace("\\\n", "")):
                words = shlex.split(line.partition(" -- ")[0])
                command = known.get(" ".join(words[:2])) or known[words[0]]
                flags = {flag for option in options(command) for flag in option.opts}
                assert {word for word in words if re.match(r"--?\w", word)} <= flags, line


def test_the_example_of_a_config_file_is_accepted(home):
    (home / "config.toml").write_text(example("reference/settings.md", "Settings", "toml"), encoding="utf-8")
    assert cli_json("pause", "Which region?")["status"] == "pending"


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_leads_to_its_file_heading_and_test(page):
    for link, test in LINK.findall(prose(PAGES[page])):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = PAGES[page].parent / file if file else PAGES[page]
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link
            assert not test or f"def {test}(" in target.read_text(encoding="utf-8"), test


def test_every_test_and_source_file_that_is_named_exists():
    manual, sources = "".join(map(read, PAGES)), sources_of_tests()
    assert [name for name in re.findall(r"`(test_\w+)`", manual) if f"def {name}(" not in sources] == []
    paths = re.findall(
        r"[ `]((?:tests|bench|examples|core|store|adapters|policy|server|library|gate|cli)/[\w/]+\.py)",
        manual,
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_every_page_and_example():
    linked = {ROOT / link.partition("#")[0] for link, _ in LINK.findall(read("README.md"))}
    programs = {path for path in (ROOT / "examples").iterdir() if path.suffix in (".py", ".sh")}
    assert {*PAGES.values(), *programs} - linked == {PAGES["README.md"]}


def test_every_promise_links_a_test():
    section = read("guarantees.md").split("## What is promised")[1].split("\n## ")[0]
    promises = section.split("\n### ")[1:]
    assert promises
    assert [each for each in promises if not any(test for _, test in LINK.findall(each))] == []


def test_the_settings_page_has_every_setting_and_no_other():
    rows = set(re.findall(r"^\| `(\w+)`", read("reference/settings.md"), re.MULTILINE))
    assert rows == set(Settings.model_fields) - {"home"}
    variables = set(re.findall(r"PAUSEMESH_([A-Z_]+)", "".join(read(page) for page in PAGES.keys() - LONG)))
    assert {"home"} <= {name.lower() for name in variables} <= set(Settings.model_fields)


def test_the_command_line_page_has_every_command_and_flag():
    shared = {"--json", "--store", "--idempotency-key", "--if-version"}
    rows = re.findall(r"^\| (`.*?) \|(.*)", read("reference/cli.md").split("## Who you are")[0], re.MULTILINE)
    for name, command in commands():
        (row,) = [rest for first, rest in rows if re.search(rf"`{name}[ `]", first)]
        for option in options(command):
            assert any(flag in shared or f"`{flag}`" in row for flag in option.opts), (name, option.opts)


@pytest.mark.parametrize("page", ["reference/errors.md", "reference/rest.md"])
def test_every_error_code_is_explained(page):
    table = read(page).split("\n## Error")[1].split("\n## ")[0]
    assert set(re.findall(r"`([A-Z_]{4,})`", table)) == set(get_args(Code))


def test_the_python_page_has_every_method_argument_and_field():
    page = read("reference/python.md")
    for name, method in inspect.getmembers(Operations, inspect.iscoroutinefunction):
        if name not in ("perform", "_perform"):
            (row,) = re.findall(rf"^\| `{name}\(.*", page, re.MULTILINE)
            arguments = set(inspect.signature(method).parameters) - {"self", "idempotency_key", "if_version"}
            assert arguments <= set(re.findall(r"\w+", row)), name
    results = page.split("## Results")[1]
    assert {field.name for field in dataclasses.fields(Continuation)} <= set(re.findall(r"`(\w+)`", results))


def test_every_name_on_the_stability_page_can_be_imported():
    table = read("stability.md").split("## Python names")[1].split("\n## ")[0]
    rows = [re.findall(r"`([\w.]+)`", row) for row in table.splitlines() if row.startswith("| `")]
    listed = {module: names for module, *names in rows}
    assert set(listed["pausemesh"]) == set(importlib.import_module("pausemesh").__all__)
    for module, names in listed.items():
        assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []
