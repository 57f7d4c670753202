"""Lines built around a harmless stand-in and run in bash. Whatever bash did, the policy saw coming."""

import os
import random
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from pausemesh.policy.judging import judge
from pausemesh.policy.parsing import parse_policy

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the wrappers' options are GNU's"),
    pytest.mark.slow,
]

CASES = int(os.environ.get("SHELL_CASES", "600"))
SEED = int(os.environ.get("SHELL_SEED", "13"))
POLICIES = {
    "ran": parse_policy('protect = false\n[[rule]]\ndecision = "ask"\ncommand = "standin"', "ran"),
    "watched": parse_policy('protect = false\n[[rule]]\ndecision = "ask"\npath = "watched"', "watched"),
}
# A line can reach no other program.
PROGRAMS = "bash sh env nice nohup timeout stdbuf setsid flock xargs find cat time".split()  # noqa: SIM905

WRAPPERS = [
    *(
        "env",
        "env -i PATH=bin",
        "env -u X A=1",
        "env -uX --",
        "env --uns X",
        "env - PATH=bin",
        "\\time -f %e",
    ),
    *(
        "nice",
        "nice -n 1",
        "nice -1",
        "nice --adj 1",
        "nohup",
        "timeout 9",
        "timeout -sKILL -k 1 9",
        "bin/env",
    ),
    *(
        "stdbuf -oL",
        "stdbuf -o L",
        "setsid -w",
        "flock -s lock",
        "flock -s -w 9 lock",
        "command",
        "command --",
    ),
    *(
        "exec",
        "exec -a x",
        "builtin command",
        "xargs",
        "xargs -n 1",
        "xargs -0 -P1",
        "time",
        "time -p",
        "$NONE",
    ),
    *(
        "A=1",
        "A='a b' B+=$(echo)",
        "2>&1",
        ">other",
        "</dev/null",
        "<<<x",
        ">&-",
        "3<>other",
        "{fd}>other",
        "!",
    ),
    "coproc </dev/null",
]
# @ is the line, and % the line as one word.
AROUND = [
    *("@; true", "true && @", "false || @", "true | @", "@ |& cat", "true\n@", "true &&\n@", "true \\\n&& @"),
    *("( @\n)", "{ @\n}", "((@\n) )", "if @\nthen :; fi", "if false; then :; elif :; then @\nfi", "@ & wait"),
    *("for i in 1; do @\ndone", "for i in 1; { @\n}", "for ((i=0;i<1;i++)) do @\ndone", "time { @\n}"),
    *("while :; do @\nbreak; done", "case a in b) ;; (a|c) @\n;; esac", "case a in a) :;& b) @\nesac"),
    *("f() { @\n}; f", "function g { @\n}; g", "h()(@\n); h", "coproc C { @\n} </dev/null"),
    *("echo $( @\n)", 'echo "a$( @\n)"', "x=$( @\n)", "x=(a $( @\n))", "cat <(@\n)", "echo ${x:-$( @\n)}"),
    *("echo \"${x:-'$( @\n)'}\"", "echo ${PATH#$( @\n)}", "echo ${PATH/a/$( @\n)}", "echo $((1$( @\n)))"),
    *(
        "[[ a =~ $( @\n) ]]",
        "[[ -n $( @\n) && a < b ]]",
        "[ a = a ] && @",
        "((1$( @\n)))",
        "echo $[1$( @\n)]",
    ),
    *(
        "case $( @\n) in *) esac",
        "case a in $( @\n)) esac",
        "for i in $( @\n); do :; done",
        ": >other$( @\n)",
    ),
    *("cat <<E\n  $( @\n)\nE", "cat <<E; @\nE", "cat <<'F' | cat\n$(\nF\n@", "cat <<-G\n\ta\n\tG\n@"),
    *("cat <<H\n H\n'\nH\n@\n#'", "cat <<I'J'\nIJ\n@\nI'J'", "cat <<K <<L\nK\n$( @\n)\nL", "cat <<<$( @\n)"),
    *("cat <<M\nM\\\n\n@\nM", "x=$(cat <<N\nN); @", "echo a\\\n#; @", "echo \\ #; @", "echo $'\\\\'; @\n#'"),
    *(
        "echo # '\n@\n#'",
        "echo $#; @",
        'echo "$\\\n(@\n)"',
        "echo a\r#; @",
        "echo ${x:-'}'}; @",
        "echo a$ ; @",
    ),
    *(
        "bash -c %",
        "sh -c %",
        "bash -ec % a",
        "bash -o pipefail -c -- %",
        "bash -co errexit %",
        "bash +x -c %",
    ),
    *("eval %", "trap % EXIT", "flock -s lock -c %", "bash <<<%", "echo % | sh", "source <(echo %)"),
    *(
        "bash <<'O'\n@\nO",
        "sh -s a <<P\n@\nP",
        ". /dev/stdin <<<%",
        'c=%; bash -c "$c"',
        "env -S 'bash -c' %",
    ),
    *(
        "echo % | xargs -0 sh -c",
        "find . -maxdepth 0 -exec sh -c % \\;",
        "shopt -s expand_aliases; alias z=%\nz",
    ),
    *(
        "x='a[$('%')]'; ((x))",
        "x='a[$('%')]'; [[ $x -eq 1 ]]",
        "printf -v 'a[$('%')]' 1",
        "declare -a x='($('%'))'",
    ),
    *("x='$('%')'; : ${x\0P}", "PS4='$('%')'; set -x; :", "mapfile -c1 -C %' #' <<<a", "compgen -W '$('%')'"),
    *("echo %", "# @", ": <<'Q'\n@\nQ", "command -v %"),
]
BACKTICKS = ["echo `@`", 'echo "`@`"', "echo ${x:-`@`}", "cat <<R\n`@`\nR", "echo `:` `@`", "[[ a =~ `@` ]]"]
WRITES = [
    *("echo >@", "echo a>>@ b", ">@", "echo >|@", "echo &>@", "echo 2>@", "echo >&@", ": 3<>@", "[ a > @ ]"),
    *("{ echo; } >@", "(x=1) >@", "for i in 1; do :; done >@", "exec >@", "cat <<S >@\nS", "[[ a ]] >@"),
    *("cat >@ <<<a", "cd sub && echo >../@", "f() { :; } >@; f", "x=1 >@"),
]
NOISE = [*" \n\t;&|()<>{}#'\"`$\\=!", "\\\n", "$(", "${", "<<", "))", "''"]


def spelled(chance, name):
    cut = chance.randrange(1, len(name))
    head, tail = name[:cut], name[cut:]
    plain = [name, f"'{name}'", f'"{head}"{tail}', f"{head}''{tail}", f"\\{name}", f"{head}\\\n{tail}"]
    plain += [f"$'\\x{ord(name[0]):x}'{name[1:]}", f"$'\\{ord(name[0]):o}{name[1:]}\\0x'", f'$"{name}"']
    hidden = [f"{head}\\{tail}", f"{head}${{x:-{tail}}}", f"$(echo {head}){tail}", f"{head}$NONE''{tail}"]
    hidden += [
        f"{head}{{{tail},}}",
        f"{head}{{{tail[0]}..{tail[0]}}}{tail[1:]}",
        f"{head}*",
        f"[{name[0]}]{name[1:]}",
    ]
    return chance.choice(plain if chance.random() < 0.8 else hidden)


def quoted(chance, text):
    escaped = "".join("\\" + each if each in '$`"\\' else each for each in text)
    return chance.choice(
        [shlex.quote(text), f'"{escaped}"', "$'" + "".join(f"\\x{ord(c):02x}" for c in text) + "'"]
    )


def built(chance):
    if chance.random() < 0.3:
        line = chance.choice(WRITES).replace("@", spelled(chance, "watched"))
    else:
        line = chance.choice(["", "", "bin/", '"$PWD"/bin/']) + spelled(chance, "standin")
        line += chance.choice(["", " a", " >other a", " 2>&1 <<<a"])
        for wrapper in chance.choices(WRAPPERS, k=chance.randrange(3)):
            line = f"{wrapper} {line}"
    for _ in range(chance.randrange(4)):
        if chance.random() < 0.1:
            line = chance.choice(BACKTICKS).replace("@", line.replace("\\", "\\\\").replace("`", "\\`"))
        else:
            parts = {"@": line, "%": quoted(chance, line), "\0": "@"}
            line = "".join(parts.get(each, each) for each in chance.choice(AROUND))
    if chance.random() < 0.2:
        at = chance.randrange(len(line))
        noisy = line[:at] + chance.choice(NOISE) + line[at:]
        # Noise could make a path absolute, break a loop's way out, or have a function call itself.
        if not any(each in line for each in ("/", "while", "for ((", "()", "function")):
            line = noisy
    return line


def effects(line, folder):
    for name in POLICIES:
        (folder / name).write_text("untouched", encoding="utf-8")
    # Reading the pipe to its end waits for what the line left running.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = {"PATH": str(folder / "bin"), "HOME": str(folder)}
    subprocess.run([folder / "bin" / "bash", "-c", line], cwd=folder, env=environment, timeout=30, **streams)
    return [name for name in POLICIES if (folder / name).read_bytes() != b"untouched"]


@pytest.mark.timeout(120 + CASES // 10)
def test_the_policy_misses_nothing_that_real_bash_does(tmp_path):
    seen, missed = Counter(), []
    chance = random.Random(SEED)
    for number in range(CASES):
        # A folder for each, so that nothing left running or lying is taken for the next line's doing.
        (folder := tmp_path / str(number)).mkdir()
        (folder / "sub").mkdir()
        (folder / "bin").symlink_to(programs(tmp_path))
        line = built(chance)
        for effect in effects(line, folder):
            verdict = judge([POLICIES[effect]], "shell", {"command": line, "cwd": str(folder)})
            seen[effect] += 1
            seen[effect, "with no doubt"] += not verdict.doubts
            if verdict.decision == "allow":
                missed.append(line)
        shutil.rmtree(folder, ignore_errors=True)
    print(CASES, dict(seen))
    assert not missed, "\n".join(map(repr, missed))
    # Neither lines that do nothing nor a reader that doubts everything would pass.
    assert seen["ran", "with no doubt"] > CASES / 6
    assert seen["watched", "with no doubt"] > CASES / 15


def programs(tmp_path):
    if not (folder := tmp_path / "programs").exists():
        folder.mkdir()
        for name in filter(shutil.which, PROGRAMS):
            (folder / name).symlink_to(shutil.which(name))
        (folder / "standin").write_text("#!/bin/sh\necho yes > ran\n", encoding="utf-8")
        (folder / "standin").chmod(0o755)
    return folder
