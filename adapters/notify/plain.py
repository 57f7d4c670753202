"""A caller's text, made so that a service finds no mention, link or markup in it.

Services parse even what is sent as plain text, each in its own dialect, and few have an escape. So a
character that could mean something is swapped for one that looks like it.
"""

import re

# Some services take the full-width at and number signs for the real ones.
_MARKUP = str.maketrans(
    "<>[]|@\uff20#\uff03*~`\\",
    "\u2039\u203a\uff3b\uff3d\u00a6\ufe6b\ufe6b\u266f\u266f\u2217\u223c\u02cb\u29f5",
)
_MARKUP_IN_PLACE = (
    (re.compile(r"(?<![^\W_])_|_(?![^\W_])"), "\u02cd"),  # Emphasis, which snake_case is not.
    (re.compile(r"&(?=\w+;)"), "\uff06"),  # An entity.
    (re.compile(r"\$(?=\$)"), "\uff04"),  # A formula.
    (re.compile(r"\((?=(?:met|rol|chn|emj|ins|spl|font)\))"), "\uff08"),  # KOOK's tags.
    (re.compile(r"(?<![\w/])/(?=\w+(?![\w/]))|(?<=\b[ur])/"), "\u2215"),  # A bot's command; Reddit's names.
)
_LINKS = (
    (re.compile(r"(?<!\d):(?=\S)|:(?=[^\s\d])"), "\ua789"),  # A scheme or an emoji, but not a time.
    (re.compile(r"(?<=\S)\.(?=[^\W\d_]{2})|(?<=[a-zA-Z0-9])[\u3002\uff0e\uff61](?=[a-zA-Z]{2})"), "\u2024"),
    (re.compile(r"(?<=\d)\.(?=\d{1,3}\.\d{1,3}\.\d)"), "\u2024"),  # An IP address.
)


def inert(text: str) -> str:
    for pattern, look_alike in (*_MARKUP_IN_PLACE, *_LINKS):
        text = pattern.sub(look_alike, text)
    return text.translate(_MARKUP)
