"""A user's folders, where hosts keep their configs, in a scratch place."""


def scratch_user(folder, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setenv("APPDATA", str(folder / "Roaming"))
    monkeypatch.setenv("LOCALAPPDATA", str(folder / "Local"))
    for name in ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return folder
