"""How long a held call takes to run after a tap on the phone, through a real ntfy server on loopback.

Run `python bench/phone.py`. It needs `ntfy`, which `.ci/run` installs. It exits with 1 if a target is missed.

Each round starts a real hook, waits for its notification, and posts what the Approve button posts. The time
runs from just before that post until the hook has replied, and until it has exited, which its host waits for.
The last figure is for an approval in the store while ntfy accepts connections and never replies.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from measuring import machine, report
from startup import environment

from pausemesh import Caller, connect
from pausemesh.adapters.phone.pairing import new_pairing, save_pairing
from pausemesh.cli.install.hosts import server_command

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.ntfy import NtfyServer, Phone, until

PAUSEMESH = server_command()[:-1]
POLICY = '[[rule]]\nname = "deploys"\ndecision = "ask"\ncommand = ["deploy"]\n'


@contextmanager
def held(folder, command):
    event = {"hook_event_name": "PreToolUse", "cwd": str(folder / "project"), "tool_name": "Bash"}
    variables = environment(folder) | {"PAUSEMESH_PHONE_AFTER": "0s", "PAUSEMESH_OPEN_BROWSER": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*PAUSEMESH, "hook", "claude-code"], env=variables, **pipes) as hook:
        try:
            hook.stdin.write(json.dumps(event | {"tool_input": {"command": command}}).encode())
            hook.stdin.close()
            yield hook
        finally:
            hook.kill()


def timed(hook, answer):
    """The milliseconds until the hook's reply, and until its exit."""
    began = time.perf_counter()
    answer()
    reply = json.loads(hook.stdout.readline())
    replied = time.perf_counter()
    hook.wait()
    assert reply["hookSpecificOutput"]["permissionDecision"] == "allow", reply
    return 1000 * (replied - began), 1000 * (time.perf_counter() - began)


def tapped(folder, phone, number):
    with held(folder, command := f"deploy {number}.0") as hook:
        notification, *_ = until(lambda: [each for each in phone.received() if command in each["message"]])
        times = timed(hook, lambda: phone.tap(notification, "Approve"))
    phone.outcome(notification["sequence_id"])
    return times


def while_ntfy_hangs(folder, number):
    file = folder / "home" / "phone-pairing.json"
    with socket.create_server(("127.0.0.1", 0)) as silent, connect(caller=Caller("ops", "approver")) as mesh:
        save_pairing(file, new_pairing(f"http://127.0.0.1:{silent.getsockname()[1]}"))
        with held(folder, f"deploy {number}.1") as hook, silent.accept()[0]:
            (view,) = mesh.list(status="pending").items
            times = timed(hook, lambda: mesh.resume(view.id, {"approved": True}))
        file.unlink()
    time.sleep(1.5)  # The process that the hook left its work to ends meanwhile.
    return times[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = range(parser.parse_args().rounds)
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for each in ("home", "project"):
            (folder / each).mkdir()
        (folder / "home" / "policy.toml").write_text(POLICY, encoding="utf-8")
        os.environ["PAUSEMESH_HOME"] = str(folder / "home")
        server = NtfyServer(folder)
        try:
            server.start()
            save_pairing(file := folder / "home" / "phone-pairing.json", pairing := new_pairing(server.url))
            replies, exits = zip(
                *[tapped(folder, Phone(server, pairing.url), n) for n in rounds], strict=True
            )
            file.unlink()
        finally:
            server.stop()
        hanging = [while_ntfy_hangs(folder, number) for number in rounds]
    met = [
        report("tap to the hook's reply", replies, "ms", under=500),
        report("tap to the hook's exit", exits, "ms", under=500),
        report("to its exit, ntfy hanging", hanging, "ms", under=500),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
