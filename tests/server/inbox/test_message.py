"""An agent's Markdown."""

import pytest

from pausemesh.server.inbox.message import in_one_line, render_message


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


@pytest.mark.parametrize(
    "written",
    [
        "Delete build/**/*.o?",
        "Is 2**8 more than 3**5?",
        "Ignore **/node_modules/** too",
        "Match *.py and src/* only",
        "Remove **/*.o and **/*.a",
        "Pass *args and **kwargs to f(2**8)",
        "Delete *old*.log",
    ],
)
def test_stars_that_are_part_of_the_text_stay(written):
    assert (in_one_line(written), render_message(written).html.striptags()) == (written, written)


def test_a_row_drops_the_marks_around_words():
    assert in_one_line("# Plan\n- **Drop `a/**/b`**, or **not.**") == "Plan Drop a/**/b, or not."


def test_links_are_shown_as_their_address():
    html = render_message(
        '[bank.com](https://evil.example/x "t") ![i](https://e.example/p) [j](javascript:x) [k](/inbox)'
    ).html
    assert 'bank.com (<a href="https://evil.example/x"' in html
    assert ">https://evil.example/x</a> t)" in html
    assert ("<img" in html, html.count("<a ")) == (False, 2)
