"""Claude Code, Codex and Gemini CLI as pinned in tests/hosts, headless or in a terminal.

A host gets an empty environment, a fresh home folder, a dummy key and a scripted model.
"""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.cli import COMMAND
from support.node import HOSTS, node_with_packages
from support.programs import need
from support.scripted_model import ScriptedModel, eventually

PROMPT = "Do the job."
_PACKAGES = HOSTS / "node_modules"
_POINTED_AT = re.compile(r"[\u276f\u203a] +(.*)")
_REPEAT_AFTER = 2


class Host:
    """One user's copy of a host. Its files last from one start to the next."""

    name: str
    """As `pausemesh install` knows it."""
    shell: tuple[str, str]
    """Its shell tool, and that tool's argument."""
    unprompted: tuple[str, ...] = ()
    """The options with which it runs commands and hooks without asking."""

    def __init__(self, folder):
        if os.name != "posix":
            pytest.skip("The real hosts are driven with POSIX signals and tmux")
        self.node = node_with_packages(HOSTS)
        self.home, self.project = folder.resolve() / "user", folder.resolve() / "project"
        self.home.mkdir()
        self.project.mkdir()
        path = os.pathsep.join([str(Path(self.node).parent), os.defpath])
        self.env = {
            "HOME": str(self.home),
            "PATH": path,
            "LANG": "C.UTF-8",
            "PAUSEMESH_OPEN_BROWSER": "false",
        }
        for name, text in self.first_files().items():
            (self.home / name).parent.mkdir(exist_ok=True)
            (self.home / name).write_text(text, encoding="utf-8")

    def add_server(self, name, command, args):
        """Puts an MCP server into the user's config."""
        (file,) = (self.home / each for each in self.first_files())
        text = file.read_text(encoding="utf-8")
        if file.suffix == ".toml":
            text += f"[mcp_servers.{name}]\ncommand = {json.dumps(command)}\nargs = {json.dumps(args)}\n"
            text += "required = true\n"  # Or its first turn would not wait for the server.
        else:
            text = json.dumps(json.loads(text) | {"mcpServers": {name: {"command": command, "args": args}}})
        file.write_text(text, encoding="utf-8")

    def pausemesh(self, *args):
        """Runs our command as this user, and returns its JSON."""
        done = subprocess.run(
            [*COMMAND, "--json", *args],
            env=self.env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def headless(self, *options, resuming=None):
        """Yields the model and the process. Leaving kills whatever still runs."""
        with ScriptedModel() as model, tempfile.NamedTemporaryFile() as log:
            model.explain = lambda: Path(log.name).read_text(encoding="utf-8", errors="replace")
            process = subprocess.Popen(
                [*self.command(model), *self.start_or_resume(resuming), PROMPT, *options],
                env=self._env_for(model),
                cwd=self.project,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            try:
                yield model, process
            finally:
                if process.poll() is None:
                    _kill_tree(process.pid)
                process.wait()

    @contextmanager
    def interactive(self, *options, columns=80, rows=40):
        """Yields the model and the terminal."""
        # A socket's path must be short, and pytest's folders are not.
        with ScriptedModel() as model, tempfile.TemporaryDirectory() as folder:
            terminal = Terminal(f"{folder}/tmux", self._env_for(model))
            model.explain = terminal.screen
            size = ["-x", str(columns), "-y", str(rows)]
            command = [*self.command(model), *options, "--", PROMPT]
            terminal.tmux(
                "set", "-g", "remain-on-exit", ";", "new", "-d", *size, "-c", self.project, *command
            )
            try:
                self.finish_starting(model, terminal)
                yield model, terminal
            finally:
                _kill_tree(int(terminal.tmux("display", "-p", "#{pid}")))

    def start_or_resume(self, conversation):
        return [*(["--resume", conversation] if conversation else []), *self.headless_options]

    def finish_starting(self, model, terminal):
        """What must happen in the terminal before the model's first move."""

    def _env_for(self, model):
        proxies = {"HTTPS_PROXY": model.url, "HTTP_PROXY": model.url, "NO_PROXY": "127.0.0.1,localhost"}
        return self.env | proxies | self.model_env(model)


class ClaudeCode(Host):
    name = "claude-code"
    headless_options = ("-p",)
    shell, unprompted = ("Bash", "command"), ("--allowedTools", "Bash")

    def first_files(self):
        projects = {str(self.project): {"hasTrustDialogAccepted": True}}
        return {".claude.json": json.dumps({"hasCompletedOnboarding": True, "projects": projects})}

    def command(self, model):
        # The package's own launcher is put in place by an install script, and those are not run.
        program = min(_PACKAGES.glob("@anthropic-ai/claude-code-*/claude"))
        # Left to itself it has a model decide on permissions, which would hide a missing rule.
        return [str(program), "--permission-mode", "default"]

    def model_env(self, model):
        off = ["TELEMETRY", "AUTOUPDATER", "ERROR_REPORTING"]
        return {
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_AUTH_TOKEN": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            **{f"DISABLE_{name}": "1" for name in off},
        }


class Codex(Host):
    name = "codex"
    headless_options = ("exec", "--skip-git-repo-check")
    shell = ("exec_command", "cmd")
    unprompted = ("--dangerously-bypass-approvals-and-sandbox", "--dangerously-bypass-hook-trust")

    def first_files(self):
        config = f"""\
model = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
projects.{json.dumps(str(self.project))}.trust_level = "trusted"
"""
        return {".codex/config.toml": config}

    def command(self, model):
        provider = f'{{name="scripted", base_url="{model.url}/v1", env_key="KEY", wire_api="responses"}}'
        options = ["-c", "model_provider=scripted", "-c", f"model_providers.scripted={provider}"]
        return [self.node, str(_PACKAGES / ".bin" / "codex"), *options]

    def start_or_resume(self, conversation):
        return [*self.headless_options, *(["resume", conversation] if conversation else [])]

    def model_env(self, model):
        return {"KEY": "dummy"}

    def finish_starting(self, model, terminal):
        """Its start-up lasts until the first key, and a form that opens before that may never take one."""
        model.told(PROMPT)
        terminal.press("^", until=lambda screen: "^" in screen)
        terminal.press("BSpace", until=lambda screen: "^" not in screen)


class Gemini(Host):
    name = "gemini"
    headless_options = ("--yolo", "-p")
    shell = ("run_shell_command", "command")

    def first_files(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        return {".gemini/settings.json": json.dumps(settings)}

    def command(self, model):
        # With no model named, it first asks one which to use.
        return [self.node, str(_PACKAGES / ".bin" / "gemini"), "--model", "gemini-2.5-pro"]

    def model_env(self, model):
        return {
            "GOOGLE_GEMINI_BASE_URL": model.url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "METADATA_SERVER_DETECTION": "none",
        }


class Terminal:
    """A tmux server of its own, with one window."""

    def __init__(self, socket, env):
        self._command, self._env = [need("tmux"), "-u", "-f", os.devnull, "-S", socket], env

    def tmux(self, *args):
        return subprocess.check_output([*self._command, *args], env=self._env, encoding="utf-8")

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, text):
        """The screen, as soon as `text` is on it."""
        return eventually(
            lambda: text in (screen := self.screen()) and screen,
            lambda: f"The screen never showed {text!r}:\n{self.screen()}",
        )

    def press(self, key, *, until):
        """Presses a key, named as in tmux, until the screen passes a check.

        Claude Code ignores keys for a moment after a dialog opens, so a key without effect is repeated.
        """
        again = 0

        def took_effect():
            nonlocal again
            if again and until(self.screen()):
                return True
            if time.monotonic() > again:
                self.tmux("send-keys", key)
                again = time.monotonic() + _REPEAT_AFTER
            return False

        eventually(took_effect, lambda: f"{key} had no effect:\n{self.screen()}")

    def leave(self, text):
        """Presses Enter to close whatever shows `text`."""
        self.shows(text)
        self.press("Enter", until=lambda screen: text not in screen)

    def focus(self, label, key):
        """Presses `key` until the host's pointer is at `label`."""
        for _ in range(10):
            before = _POINTED_AT.findall(self.screen())
            if any(text.startswith(label) for text in before):
                return
            self.press(key, until=lambda screen, before=before: _POINTED_AT.findall(screen) != before)
        pytest.fail(f"{key} never reached {label!r}:\n{self.screen()}")


def _kill_tree(root):
    """Kills a process and its descendants. Hosts put some in other groups, so a group would miss them."""
    ours = psutil.Process(root)
    for pid in [root, *(each.pid for each in ours.children(recursive=True))]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
