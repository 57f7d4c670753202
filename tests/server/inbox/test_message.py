"""An agent's Markdown."""

import pytest

from pausemesh.server.inbox.message import render_message


def test_common_markdown_is_rendered():
    html = render_message(
        "# Plan\n\n- **a** *b* `c`\n\n7. d\n9. e\n\n| f |\n|---|\n| g |\n\n```sql\n<h>\n```"
    ).html
    for part in (
        "<h3>Plan",
        "<li><strong>a</strong> <em>b</em> <code>c",
        '<li value="9">e',
        "<td>g",
        "&lt;h&gt;",
    ):
        assert part in html


@pytest.mark.parametrize(
    "written",
    [
        "<!-- also drop the table --> <img src=x>",
        "[hidden]: https://example.com 'and this'",
        "| a |\n|---|\n| b | surplus |",
        "&#8238;gnp C:\\*.*",
        "2*3*4 in __init__.py, and logs/*/*",
        ">" * 50 + " deep",
    ],
)
def test_what_markdown_would_hide_or_change_stays_as_written(written):
    assert render_message(written).html.striptags() == " ".join(written.split())


def test_links_are_shown_as_their_address():
    html = render_message(
        '[bank.com](https://evil.example/x "t") ![i](https://e.example/p) [j](javascript:x) [k](/inbox)'
    ).html
    assert 'bank.com (<a href="https://evil.example/x"' in html
    assert ">https://evil.example/x</a> t)" in html
    assert ("<img" in html, html.count("<a ")) == (False, 2)
