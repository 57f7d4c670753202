"""Builds the package from a clean copy, installs it outside the checkout, and checks it there.

Run it as `uv run python .ci/check_package.py`. It needs git and uv, and writes only to a temporary folder.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from urllib.parse import quote

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = (
    "__init__.py",
    "py.typed",
    "testing.py",
    "adapters",
    "cli",
    "core",
    "gate",
    "library",
    "policy",
    "server",
    "store",
)
IMPORT_EACH = """
import importlib, pathlib, sys
for name in sys.argv[1:]:
    file = pathlib.Path(importlib.import_module(name).__file__).resolve()
    assert file.is_relative_to(pathlib.Path(sys.prefix).resolve()), f"{name} came from {file}"
"""


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))}\nexited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def isolate(scratch: Path) -> None:
    """Keep the developer's store, settings, repository and import path out of every command."""
    leaks = ("PAUSEMESH_", "PYTHONPATH", "VIRTUAL_ENV", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    for name in [name for name in os.environ if name.startswith(leaks)]:
        del os.environ[name]
    os.environ["PAUSEMESH_HOME"] = str(scratch / "home")
    os.environ["PAUSEMESH_OPEN_BROWSER"] = "false"


def clean_copy(scratch: Path) -> Path:
    """A repository of the files as they are now, less what .gitignore names."""
    copy = scratch / "source"
    run("git", "init", "--quiet", copy, cwd=scratch)
    # No hook or signing key of the developer's applies to this throwaway commit.
    options = ("user.name=ci", "user.email=ci@example.invalid", "commit.gpgsign=false", "core.hooksPath=none")
    git = ("git", *(part for option in options for part in ("-c", option)))
    run(*git, f"--git-dir={copy / '.git'}", f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, "commit", "--quiet", "--message", "A clean copy", cwd=copy)
    run(*git, "checkout-index", "--all", cwd=copy)
    return copy


def build(copy: Path, files: set[str], scratch: Path) -> Path:
    """uv builds the wheel from the source archive, so this checks both."""
    run("uv", "build", "--python", sys.executable, "--out-dir", scratch / "dist", copy, cwd=scratch)
    (wheel,) = (scratch / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    if missing := sorted(files - packed):
        sys.exit(f"Not in the wheel: {', '.join(missing)}. See [tool.setuptools] in pyproject.toml.")
    if stray := sorted(packed - files):
        sys.exit(f"In the wheel but not in the source folders: {', '.join(stray)}.")
    print(f"The wheel holds all {len(files)} source and data files, and no others.", flush=True)
    return wheel


def program(environment: Path, name: str) -> Path:
    return environment / "Scripts" / f"{name}.exe" if os.name == "nt" else environment / "bin" / name


def install(environment: Path, requirement: str) -> None:
    if not environment.exists():
        run("uv", "venv", "--python", sys.executable, environment, cwd=environment.parent)
    run("uv", "pip", "install", "--python", program(environment, "python"), requirement, cwd=environment)


def check_command(environment: Path, user: Path) -> None:
    """Two processes on one SQLite file, which also needs the packaged SQL."""
    command = (program(environment, "pausemesh"), "--json", "--store", user / f"{environment.name}.db")
    paused = json.loads(run(*command, "pause", "Which region?", "--choices", "eu,us", cwd=user))
    resumed = json.loads(run(*command, "resume", paused["id"], "eu", cwd=user))
    if (resumed["status"], resumed.get("answer")) != ("resumed", "eu"):
        sys.exit(f"The installed command gave {resumed}.")


def check_without_postgres(environment: Path, user: Path) -> None:
    absent = "import importlib.util, sys; sys.exit(importlib.util.find_spec('asyncpg') and 'asyncpg is here')"
    run(program(environment, "python"), "-I", "-c", absent, cwd=user)
    # Nothing can connect to it, with or without a driver: the folder holds no socket.
    address = f"postgresql://app:a-password@/pausemesh?host={quote(str(user))}"
    for words in (["list"], ["migrate"], ["mcp"], ["serve", "--port", "0"]):
        done = subprocess.run(
            [program(environment, "pausemesh"), "--store", address, *words],
            cwd=user,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=120,
        )
        said = (done.stdout + done.stderr).strip()
        if not done.returncode or "pausemesh[postgres]" not in said or "\n" in said or "a-password" in said:
            sys.exit(f"Without the extra, `{words[0]}` must fail with one line that names it, not:\n{said}")
    print("A base install has no asyncpg, and a PostgreSQL address names the extra.", flush=True)


def check_imports(environment: Path, files: set[str], user: Path) -> None:
    modules = sorted(
        file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for file in files
        if file.endswith(".py")
    )
    run(program(environment, "python"), "-I", "-c", IMPORT_EACH, *modules, cwd=user)
    print(f"All {len(modules)} modules import.", flush=True)


def check_types(environment: Path, user: Path) -> None:
    python = program(environment, "python")
    example = shutil.copy(ROOT / ".ci" / "typed_example.py", user)
    examples = [shutil.copy(each, user) for each in sorted((ROOT / "examples").glob("*.py"))]
    config = {
        "typeCheckingMode": "standard",  # Some of the frameworks' own types are too loose for strict.
        "strict": ["typed_example.py", "decorator.py"],
        "reportUnnecessaryTypeIgnoreComment": "error",
    }
    (user / "pyrightconfig.json").write_text(json.dumps(config), encoding="utf-8")
    run(sys.executable, "-m", "pyright", "--pythonpath", python, example, *examples, cwd=user)
    run(python, "-I", example, cwd=user)
    print(f"A user's program runs. It and the {len(examples)} examples pass pyright.", flush=True)


def main() -> None:
    for name in ("git", "uv"):
        if shutil.which(name) is None:
            sys.exit(f"{name} is not on the PATH. Install it, and run this again.")
    with tempfile.TemporaryDirectory(prefix="pausemesh-package-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        isolate(scratch)
        user = scratch / "user"
        user.mkdir()
        copy = clean_copy(scratch)
        listed = run("git", "ls-files", "-z", *FOLDERS, cwd=copy)
        files = {f"pausemesh/{name}" for name in listed.split("\0") if name}
        project = tomllib.loads((copy / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        extras = ",".join(project.get("optional-dependencies", ()))
        wheel = build(copy, files, scratch)

        for name, url in (("wheel", wheel.as_uri()), ("git", f"git+{copy.as_uri()}")):
            install(scratch / name, f"pausemesh @ {url}")
            check_command(scratch / name, user)
            print(f"Installed from {name} without extras, the command pauses and resumes.", flush=True)
        check_without_postgres(scratch / "wheel", user)
        if extras:
            install(scratch / "wheel", f"pausemesh[{extras}] @ {wheel.as_uri()}")
        check_imports(scratch / "wheel", files, user)
        check_types(scratch / "wheel", user)


if __name__ == "__main__":
    main()
