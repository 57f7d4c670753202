"""Programs that start another program, and how to find that program among their arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from .line import ITEM, ONE_VALUE, Token, literal, unknown


class Started(NamedTuple):
    kind: Literal["command", "container", "script", "input", "skipped", "doubt"]
    """What `words` holds.

    - command: a program and its arguments.
    - container: a program and its arguments, in a new container. Doubts about them are ignored.
    - script: text that a shell will parse.
    - input: nothing. A shell reads its commands from standard input.
    - skipped: one of the wrapper's own options or operands.
    - doubt: the reason why the wrapper cannot be read with certainty.
    """
    words: Sequence[Token] = ()


class _Wrapper(NamedTuple):
    with_value: str = ""
    """Options that take a value. `-ab` stands for `-a` and `-b`, here and below."""
    operands: int = 0
    """How many words come between the options and the command."""
    then: Literal["command", "package", "image", "joined", "script", "file", "nothing"] = "command"
    """How the remaining words are run.

    `script` is one word of shell text, `file` is a script's path, and `image` runs them in a new container.
    """
    script: str = ""
    """Options whose value is text for a shell."""
    starts_nothing: str = ""
    """Options with which it starts nothing."""
    shell: str = ""
    """Options with which it starts a shell if it is given no command. `*` if it always does."""
    chdir: str = ""
    """Options whose value is the directory to start in."""


_UV = """-pwPfi --python --with --with-editable --with-requirements --from --project --package --extra
    --group --no-extra --no-group --only-group --env-file --index --default-index --index-url --color
    --find-links --config-file --cache-dir --exclude-newer --resolution --prerelease --link-mode --spec
    --upgrade-package --reinstall-package --refresh-package --python-preference --index-strategy
    --extra-index-url"""
_NODE = "-pwFC --package --workspace --filter --dir --prefix --cwd --registry --cache --loglevel --reporter"
_DOCKER = "-euwfpH --env --env-file --user --workdir --file --project-name --profile --index --context --host"
_DOCKER_RUN = f"""{_DOCKER} -vlhmac --name --volume --volumes-from --mount --tmpfs --entrypoint --label
    --network --net --publish --expose --link --add-host --dns --hostname --platform --pull --restart --pod
    --memory --cpus --gpus --shm-size --ulimit --device --cap-add --cap-drop --security-opt --group-add
    --userns --pid --ipc --runtime --log-driver --log-opt --secret --annotation --attach --cidfile --uts
    --cgroupns --cgroup-parent --cpu-shares --cpu-period --cpu-quota --cpuset-cpus --cpuset-mems --pids-limit
    --memory-swap --memory-reservation --memory-swappiness --oom-score-adj --blkio-weight --storage-opt
    --device-cgroup-rule --device-read-bps --device-write-bps --sysctl --stop-signal --stop-timeout
    --health-cmd --health-interval --health-retries --health-timeout --health-start-period --label-file
    --ip --ip6 --mac-address --network-alias --dns-search --dns-option --domainname --volume-driver
    --detach-keys --isolation --arch --os"""
_KUBECTL = "-cn --container --namespace --context --kubeconfig"
# Images whose entry point is a program that the rules know.
_ENTRY_POINTS = {"aws-cli": "aws", "opentofu": "tofu"} | {
    name: name for name in ("terraform", "kubectl", "helm", "flyway", "liquibase", "restic", "rclone")
}
_SHELL = _Wrapper("-oO --rcfile --init-file", then="file")
_GROUPS = {
    "bash sh zsh dash ash ksh mksh rbash": _SHELL,
    "command": _Wrapper(starts_nothing="-vV"),
    "builtin nohup setsid busybox noglob nocorrect chronic unbuffer winpty": _Wrapper(),
    "source .": _Wrapper("-p"),
    "exec": _Wrapper("-a"),
    "eval": _Wrapper(then="joined"),
    "trap": _Wrapper(then="script", starts_nothing="-lp"),
    "env cross-env": _Wrapper("-uaP --unset --argv0", script="-S --split-string", chdir="-C --chdir"),
    "sudo": _Wrapper(
        "-ughpCRrtTU --user --group --host --prompt --close-from --chroot --role --type --command-timeout",
        starts_nothing="-lve --list --validate --edit",
        shell="-is --login --shell",
        chdir="-D --chdir",
    ),
    "doas pkexec": _Wrapper("-uCa --user", shell="-s"),
    "su runuser": _Wrapper(
        "-sgGwu --shell --group --user", 1, script="-c --command --session-command", shell="*"
    ),
    "script": _Wrapper("-EIOBTmo", 1, script="-c --command", shell="*"),
    "time": _Wrapper("-fo --format --output"),
    "nice ionice": _Wrapper("-nc --adjustment --class --classdata"),
    "caffeinate": _Wrapper("-tw"),
    "timeout gtimeout": _Wrapper("-sk --signal --kill-after", 1),
    "stdbuf": _Wrapper("-ioe --input --output --error"),
    "taskset chrt repeat": _Wrapper(operands=1),
    "chroot": _Wrapper("--userspec --groups", 1, shell="*"),
    "strace ltrace": _Wrapper("-eopsuEPabIOSX"),
    "xvfb-run": _Wrapper("-nsfepw --server-args --server-num"),
    "flock": _Wrapper("-wE --wait --timeout --conflict-exit-code", 1, script="-c --command"),
    "xargs": _Wrapper(
        "-adEIJLnPsRS --arg-file --delimiter --max-args --max-procs --max-chars --process-slot-var"
    ),
    "watch": _Wrapper("-nq --interval --equexit", then="joined"),
    "ssh": _Wrapper("-BbcDEeFIiJLlmoPpRSw", 1, "joined", starts_nothing="-NVGQOW", shell="*"),
    "sshpass": _Wrapper("-pfdP"),
    "python py pypy": _Wrapper("-WXm --check-hash-based-pycs", then="nothing", starts_nothing="-c"),
    "uvx uv:run uv:tool:run pipx:run": _Wrapper(_UV, then="package", chdir="--directory"),
    "npx bunx pnpx npm:exec npm:x bun:x": _Wrapper(_NODE, then="package", script="-c --call"),
    "pnpm:exec pnpm:dlx yarn:exec yarn:dlx": _Wrapper(_NODE, then="package", script="-c --shell-mode"),
    "poetry:run pipenv:run pdm:run hatch:run pixi:run bundle:exec": _Wrapper("-CPe --directory --project"),
    "conda:run mamba:run micromamba:run": _Wrapper("-np --name --prefix", chdir="--cwd"),
    "direnv:exec": _Wrapper(operands=1),
    "docker:exec podman:exec docker:compose:exec docker-compose:exec": _Wrapper(_DOCKER, 1),
    "docker:compose:run docker-compose:run": _Wrapper(_DOCKER_RUN, 1),
    "heroku:run": _Wrapper("-arse --app --remote --size --env", then="joined"),
    "dotenv": _Wrapper("-evcpf --file"),
    "railway:run doppler:run op:run infisical:run dotenvx:run": _Wrapper(
        "-sepcf --service --environment --project --config --env --env-file --path", script="--command"
    ),
    "aws-vault:exec": _Wrapper("-d --duration --region", 1),
    "kubectl:exec": _Wrapper(_KUBECTL, 1),
    "docker:run docker:container:run podman:run podman:container:run": _Wrapper(_DOCKER_RUN, then="image"),
    "kubectl:run": _Wrapper(f"{_KUBECTL} -l --image --restart --env --labels --overrides", 1, "image"),
    "git:bisect:run": _Wrapper("-Cc"),
    "git:submodule:foreach": _Wrapper("-Cc", then="joined"),
}
_WRAPPERS = {name: wrapper for names, wrapper in _GROUPS.items() for name in names.split()}
_WITH_SUBCOMMANDS = {name.partition(":")[0]: wrapper for name, wrapper in _WRAPPERS.items() if ":" in name}
_SUBCOMMAND_PREFIXES = {name.rpartition(":")[0] for name in _WRAPPERS if ":" in name}
REMOTE = ("ssh", "docker", "podman", "docker-compose", "kubectl", "heroku", "chroot")
"""The wrappers whose command does not see this machine's files."""
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


def started_by(name: str, arguments: Sequence[Token]) -> Iterator[Started]:
    if name == "find":
        yield from _find_actions(arguments)
        return
    if name.startswith(("python", "pypy")):
        name = name.rstrip("0123456789.")
    rest, options = list(reversed(arguments)), dict[str, Token]()
    if before := _WITH_SUBCOMMANDS.get(name):
        while rest and name not in _WRAPPERS and (":" not in name or name in _SUBCOMMAND_PREFIXES):
            yield from _take_options(before, rest, options)
            name += ":" + (rest.pop().text if rest else "")
    if not (wrapper := _WRAPPERS.get(name)):
        return
    if wrapper.then == "image":
        yield from _in_a_new_container(wrapper, rest, options)
        return
    yield from _take_options(wrapper, rest, options)
    for _ in range(wrapper.operands if rest and not (name == "runuser" and "-u" in options) else 0):
        yield Started("skipped", [operand := rest.pop()])
        yield from _take_options(wrapper, rest, options)
        if name == "ssh" and operand.text.startswith("git@"):
            return
    if any(
        _is_among(option, f"{wrapper.starts_nothing} --help --version", exactly=True) for option in options
    ):
        return
    assigns = name in ("env", "cross-env", "sudo") and not any(
        _is_among(each, wrapper.script) for each in options
    )
    while assigns and rest and "=" in rest[-1].text.partition("$")[0]:
        yield Started("skipped", [rest.pop()])
    yield from _started_by_rest(name, wrapper, options, rest[::-1])


def _in_a_new_container(wrapper: _Wrapper, rest: list[Token], options: dict[str, Token]) -> Iterator[Started]:
    """The command that the container runs.

    Doubts about the options are dropped, because an unquoted variable, as in `-v $PWD:/app`, is common there.
    """
    list(_take_options(wrapper, rest, options))
    while rest:
        operand = rest.pop()
        if wrapper.operands:  # It is a pod's name, and more options may follow.
            list(_take_options(wrapper, rest, options))
        image = re.split("[:@]", options.get("--image", operand).text.rpartition("/")[2])[0]
        entry = "" if "--command" in options else _ENTRY_POINTS.get(image, "")
        program = options.get("--entrypoint", literal(entry))
        if words := [*([program] if program.text else []), *reversed(rest)]:
            yield Started("container", words)
        if operand.known or wrapper.operands:
            return
        # A variable such as `$FLAGS` may have held options, so the image may still follow.
        list(_take_options(wrapper, rest, options))


def _started_by_rest(
    name: str, wrapper: _Wrapper, options: dict[str, Token], words: list[Token]
) -> Iterator[Started]:
    scripts = [value for option, value in options.items() if _is_among(option, wrapper.script)]
    if scripts and name == "env":
        if re.search(r"[\\$#<>;&|()`\n\r\v\f]", scripts[0].text):
            yield Started("doubt", [literal("`env -S` splits its text by rules of its own")])
        yield Started("script", [literal("env"), *scripts, *map(_quoted, words)])
    elif scripts:
        yield Started("script", [*scripts, *words])
    elif "-m" in options and wrapper.then == "nothing":
        yield Started("command", [options["-m"], *words])
    elif wrapper.then == "file":
        if "-c" in options:
            yield Started("script", words[:1])
        else:
            yield Started("command", words) if words and "-s" not in options else Started("input")
    elif not words:
        if wrapper.shell == "*" or any(_is_among(option, wrapper.shell) for option in options):
            yield Started("input")
    elif name == "xargs":
        marks = [v.text or "{}" for o, v in options.items() if _is_among(o, "-IJi --replace")]
        yield Started(
            "command",
            [*(_mark_placeholder(word, marks) for word in words), *([] if marks else [unknown(ITEM)])],
        )
    elif wrapper.then == "package":
        package = re.fullmatch(r"(?:@[\w.-]+/)?([\w.-]+)(?:[@=<>~\[].*)", words[0].text)
        yield Started("command", [literal(package[1]) if package else words[0], *words[1:]])
    elif wrapper.then == "command" or (name == "watch" and options.keys() & {"-x", "--exec"}):
        yield Started("command", words)
    elif wrapper.then != "nothing":
        yield Started("script", words if wrapper.then == "joined" else words[:1])


def _take_options(wrapper: _Wrapper, rest: list[Token], options: dict[str, Token]) -> Iterator[Started]:
    """Move the leading options from `rest` to `options`. `rest` is reversed, so its next word is the last."""
    with_value = f"{wrapper.with_value} {wrapper.script} {wrapper.chdir}"
    while rest and rest[-1].text.startswith(("-", "+") if wrapper is _SHELL else "-"):
        if wrapper.then == "nothing" and (options.keys() & {"-m", "-c"} or rest[-1].text == "-"):
            return
        text = (token := rest.pop()).text
        if text == "--":
            return
        yield Started("skipped", [token])
        taken: list[tuple[str, Token | None]] = []
        if text.startswith("--"):
            option, equals, _ = text.partition("=")
            needs_value = not equals and _is_among(option, with_value)
            taken.append((option, None if needs_value else token.after(len(option) + 1)))
        for at, letter in enumerate("" if taken else text[1:20], 2):
            option = f"-{letter}"
            # xargs's -i and -e take a value only if it is attached. A shell's options never take an attached
            # one.
            attached = wrapper is _WRAPPERS["xargs"] and letter in "ie"
            if attached or (_is_among(option, with_value) and wrapper is not _SHELL and text[at:]):
                taken.append((option, token.after(at)))
                break
            taken.append((option, None if _is_among(option, with_value) else literal("")))
        if not token.known and not (taken and taken[-1][1] and not taken[-1][1].known):
            yield Started("doubt", [literal("a variable gives the options of a wrapper")])
        for option, value in taken:
            options[option] = given = value or (rest.pop() if rest else literal(""))
            yield Started("skipped", [given])
            if _is_among(option, wrapper.chdir):
                yield Started("command", [literal("cd"), given])
            if option == "-o" and re.match(r"(?i)\w+command\b", given.text):
                yield Started("doubt", [literal("an option holds a command")])
            if wrapper is _WRAPPERS["env"] and _is_among(option, wrapper.script):
                return


def _is_among(option: str, among: str, *, exactly: bool = False) -> bool:
    if not option.startswith("--"):
        return any(option[1] in each[1:] for each in among.split() if each[:2] != "--" and each != "*")
    # GNU programs accept any prefix of a long option. uv, npm and docker need the whole name.
    if exactly or among.startswith((_UV, _NODE, _DOCKER)):
        return option in among.split()
    return any(each.startswith(option) for each in among.split())


def _find_actions(arguments: Sequence[Token]) -> Iterator[Started]:
    words: list[Token] | None = None
    for token in arguments:
        if words is None:
            words = [] if token.text in _FIND_ACTIONS else None
        elif token.text == ";" or (token.text == "+" and words and words[-1].text == "{}"):
            yield Started("command", words)
            words = None
        else:
            words.append(_mark_placeholder(token, ["{}"]))
    if words:
        yield Started("command", words)


def _mark_placeholder(token: Token, marks: Sequence[str]) -> Token:
    text, mask, _ = token
    for mark in marks:
        for found in reversed(list(re.finditer(re.escape(mark), text))):
            text = text[: found.start()] + ITEM + text[found.end() :]
            mask = mask[: found.start()] + ONE_VALUE + mask[found.end() :]
    return token if text == token.text else Token(text, mask)


def _quoted(token: Token) -> Token:
    return literal("'" + token.text.replace("'", "'\\''") + "'") if token.known else token
