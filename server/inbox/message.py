"""Renders an agent's Markdown as HTML, without hiding any of its text or fetching anything."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from ...core.text import visible

_LONGEST = 20_000
_NO_LETTER = re.compile(r"[\W_]+")
_OPENS = re.compile(r"""(?<![^\s("'“])(?![./\\])""")
_CLOSES = re.compile(r"""(?<![/\\])[.,:;!?)"'”]*(?:\s|$|[\u2014\u3000-\u303f\uff01-\uff1f])""")
_TAGS = {"h1": "h3", "h2": "h3", "h4": "h3", "h5": "h3", "h6": "h3"}


class RenderedMessage(NamedTuple):
    html: Markup
    has_markup: bool
    """If true, the page also offers the message as it was written."""


def render_message(written: str) -> RenderedMessage:
    text = written.replace("\r\n", "\n")
    if len(text) <= _LONGEST:
        # `visible` comes first, because the parser would treat a lone CR as a line break. The `<U+…>` that it
        # writes is not parsed as an HTML tag.
        tokens = _parser().parse(text := visible(text))
        html = Markup("".join(_blocks(tokens)))
        numbers = "".join(each.info for each in tokens if each.type == "list_item_open")
        # Markdown drops some text, such as a table's extra cells. In that case, fall back to plain text.
        if _letters(html.striptags() + numbers) >= _letters(text):
            marked = (each for block in tokens for each in (block, *(block.children or ())))
            return RenderedMessage(html, any(each.markup or each.tag in ("table", "a") for each in marked))
    return RenderedMessage(Markup('<p class="text">{}</p>').format(visible(text)), False)


def in_one_line(written: str) -> str:
    """The message on one line, without the most common Markdown marks, for use in a list."""
    text = re.sub(r"(?m)^ *(#+|[-*>]) ", "", written[:1000])
    if "**" in text or "`" in text:
        tokens = _line_parser().parseInline(text)[0].children or []
        bold = {index for index in _emphasis(tokens) if tokens[index].markup == "**"}
        text = "".join(
            each.markup if each.nesting else each.content
            for index, each in enumerate(tokens)
            if index not in bold
        )
    return " ".join(text.split())


@cache
def _line_parser() -> MarkdownIt:
    return MarkdownIt("zero").enable(["emphasis", "backticks"])


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    # Each of these rules hides characters, or shows different ones from those that were written.
    parser.disable(["image", "reference", "entity", "escape", "autolink", "lheading"])
    vars(parser)["normalizeLink"] = str
    return parser


def _letters(text: str) -> int:
    return len(_NO_LETTER.sub("", text))


def _blocks(tokens: Sequence[Token]) -> Iterator[str]:
    for token in tokens:
        if token.type == "inline":
            yield from _inline(token.children or ())
        elif token.type in ("fence", "code_block"):
            yield Markup('<pre><span class="quiet">{}</span>{}</pre>').format(
                token.info and f"{token.info}\n", token.content.removesuffix("\n")
            )
        elif token.type == "list_item_open" and token.info:
            yield f'<li value="{int(token.info)}">'
        elif not token.hidden:
            yield _tag(token)


def _inline(tokens: Sequence[Token]) -> Iterator[str]:
    links: list[Token] = []
    emphasis = _emphasis(tokens)
    for index, token in enumerate(tokens):
        if token.type == "link_open":
            links.append(token)
        elif token.type == "link_close":
            link = links.pop()
            yield _address(str(link.attrs["href"]), str(link.attrs.get("title", "")))
        elif token.nesting:
            yield _tag(token) if index in emphasis else token.markup
        elif token.type == "code_inline":
            yield Markup("<code>{}</code>").format(token.content)
        else:
            yield "<br>\n" if token.tag == "br" else escape(token.content)


def _emphasis(tokens: Sequence[Token]) -> set[int]:
    """The indexes of the marks that stand around whole words.

    Markdown also reads emphasis into `__init__`, `2*3*4` and `**/dist/**`, whose marks are part of the text.
    """
    texts = [
        {"code_inline": "x", "softbreak": " ", "hardbreak": " "}.get(each.type, each.content)
        for each in tokens
    ]
    text, starts = "".join(texts), [0, *accumulate(map(len, texts))]
    found: set[int] = set()
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.tag in ("em", "strong") and token.nesting == 1:
            opened.append(index)
        elif token.tag in ("em", "strong"):
            start, end = starts[first := opened.pop()], starts[index]
            if token.markup != "__" and _OPENS.match(text, start) and _CLOSES.match(text, end):
                found |= {first, index}
    return found


def _tag(token: Token) -> str:
    return f"<{'/' * (token.nesting < 0)}{_TAGS.get(token.tag, token.tag)}>"


def _address(href: str, title: str) -> Markup:
    """Only the address itself is made a link, so that link text cannot disguise where it leads."""
    shown = escape(href)
    if re.fullmatch(r"https?://[A-Za-z0-9.:-]+([/?#][!-~]*)?", href):
        shown = Markup('<a href="{0}" target="_blank" rel="noreferrer noopener">{0}</a>').format(href)
    return Markup(" ({}{})").format(shown, title and f" {title}")
