"""A number as a person types it. What could mean two values is asked about, and never guessed."""

import math
import re
from decimal import Decimal

_PLAIN = re.compile(r"(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([ .,'_])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,](\d+))?")
_IN_DOUBT = re.compile(r"([1-9]\d{0,2})[.,](\d{3})")
_ALIKE = str.maketrans("\u2212\u00a0\u202f\u2019\u066b\u066c", "-  '. ")


def read_number(typed: str, *, whole: bool = False) -> int | float:
    """Raises ValueError, in words for the person."""
    text = read_digits(typed, whole=whole)
    exact = Decimal(text)
    if text.removeprefix("-").isdecimal() or (whole and exact == int(exact)):
        return int(exact)
    if whole:
        raise ValueError("Give a whole number, such as 3.")
    if not math.isfinite(number := float(exact)) or Decimal(repr(number)) != exact:
        raise ValueError("This has more digits than can be kept. Round it to 15.")
    return number


def read_digits(typed: str, *, whole: bool = False) -> str:
    """The number as `Decimal` reads it, with every digit kept. Raises ValueError, in words for the person."""
    text = typed.strip().translate(_ALIKE)
    text = "".join(str(int(c)) if c.isdecimal() else c for c in text) if len(text) <= 100 else ""
    sign, digits = ("-", text[1:]) if text.startswith("-") else ("", text.removeprefix("+"))
    if doubt := _IN_DOUBT.fullmatch(digits):
        small = f"{doubt[1]}.{doubt[2]}".rstrip("0").rstrip(".")
        other = "" if whole and "." in small else f" or {sign}{small}{'0' * bool(_IN_DOUBT.fullmatch(small))}"
        raise ValueError(f"{typed.strip()} can be read in two ways. Write {sign}{doubt[1]}{doubt[2]}{other}.")
    if grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    if not _PLAIN.fullmatch(digits):
        raise ValueError("Give a whole number, such as 3." if whole else "Give a number, such as 3 or 2.5.")
    return sign + digits.replace(",", ".")
