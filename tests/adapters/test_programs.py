import pytest

from pausemesh.adapters.programs import windows_command


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("npm", "npm.cmd", "git.exe"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PATHEXT", ".EXE;.CMD")
    return tmp_path


def test_a_program_is_found_by_pathext(folder):
    assert windows_command(["npm", "ci"], "/") == [str(folder / "npm.cmd"), "ci"]
    assert windows_command(["git", "a&b"], "/") == [str(folder / "git.exe"), "a&b"]


def test_a_bare_name_is_not_found_in_the_working_directory(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert windows_command(["npm"], str(folder)) == ["npm"]
    assert windows_command(["./npm"], str(folder)) == [str(folder / "npm.cmd")]


def test_a_batch_file_refuses_shell_characters(folder):
    with pytest.raises(OSError, match="batch file"):
        windows_command(["npm", "a&calc"], "/")
