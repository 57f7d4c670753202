"""Signing in to the inbox, from a Playwright page or an httpx client."""

import html
import re
import sys

from pausemesh.core.identity import sign_ins


def hidden_fields(text):
    found = re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', text)
    return {name: html.unescape(value) for name, value in found}


async def sign_in(visitor, server, name="ops", *, by="key"):
    """With a new approver key of that name, which counts towards `approvals`; or `by="link"`."""
    store, url = server.service.store, f"{server.url}/inbox/sign-in"
    secret = await (server.key(name, "approver") if by == "key" else sign_ins.new_link(store, name))
    if hasattr(visitor, "goto"):
        await visitor.goto(url if by == "key" else f"{url}?link={secret}")
        if by == "key":
            await visitor.get_by_label("Approver key").fill(secret)
        await visitor.get_by_role("button", name="Sign in", exact=True).click()
        await visitor.wait_for_url(f"{server.url}/inbox")
    else:
        form = hidden_fields((await visitor.get(url)).text) | {by: secret}
        response = await visitor.post(url, data=form, follow_redirects=False)
        assert response.status_code == 303, response.text


def recording_browser(folder):
    """A noisy script to name in BROWSER, and a function that returns the URLs that it has been given."""
    script, record = folder / "browser", folder / "opened"
    record.touch()
    script.write_text(
        f"#!{sys.executable} -IS\nimport sys\nprint('noise')\nprint('noise', file=sys.stderr)\n"
        f"with open({str(record)!r}, 'a', encoding='utf-8') as file:\n    print(sys.argv[1], file=file)\n",
        encoding="utf-8",
    )
    script.chmod(0o700)
    return str(script), lambda: record.read_text(encoding="utf-8").split()
