import pytest

from pausemesh.core.numbers import read_number


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, 1234.5) for typed in ("1234,50", "1,234.50", "1.234,5", "1 234,5", "1'234.5", "+1.2345e3")),
        *((typed, 1234567) for typed in ("1.234.567", "1,234,567", "12,34,567", " 1234567 ", "\u0661234567")),
        ("\u22120,125", -0.125),
        ("9007199254740993", 9007199254740993),
    ],
)
def test_what_can_mean_one_number_is_read(typed, meant):
    assert (read_number(typed), type(read_number(typed))) == (meant, type(meant))


@pytest.mark.parametrize(
    ("typed", "whole", "said"),
    [
        ("1.000", True, "Write 1000 or 1."),
        ("1,234", True, "Write 1234."),
        ("-1.234", False, "Write -1234 or -1.2340."),
        ("2.5", True, "whole number"),
        ("1.2.3", False, "Give a number"),
        ("nan", False, "Give a number"),
        ("0.12345678901234567891", False, "more digits"),
    ],
)
def test_anything_else_is_asked_about(typed, whole, said):
    with pytest.raises(ValueError, match=said):
        read_number(typed, whole=whole)
