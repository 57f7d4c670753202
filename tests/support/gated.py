"""Calls of gated functions that do not run."""

import pytest

from pausemesh import Refusal

YES = {"approved": True}


def refusal(code, function, *args, **kwargs):
    with pytest.raises(Refusal) as raised:
        function(*args, **kwargs)
    assert raised.value.code == code, raised.value
    return raised.value


def asked(function, *args, **kwargs):
    return refusal("STILL_PENDING", function, *args, **kwargs).continuation
