"""Durations, as people and models write them."""

from datetime import timedelta

import pytest

from pausemesh.core import Refusal

SPELLINGS = {
    timedelta(hours=2, minutes=15): ["2h15m", "2h 15m", "2H15M", "2 hours, 15 minutes", "PT2H15M", "8100"],
    timedelta(minutes=20): ["20 minutes", "20min", " 20  Mins ", "PT20M", "pt20m", "20 m"],
    timedelta(minutes=90): ["1 hour 30 min", "1.5 hours", "1 hr and 30 minutes", "PT1.5H"],
    timedelta(hours=12): ["12H", ".5d", "P0DT12H"],
    timedelta(days=7): ["1w", "1 week", "P1W", "P7D", "6 days 24 hours"],
    timedelta(seconds=1.5): ["1500ms", "1s 500ms", "1.5"],
}


@pytest.mark.parametrize(("text", "meant"), [(t, meant) for meant, ts in SPELLINGS.items() for t in ts])
async def test_a_duration_is_read_as_it_is_meant(agent, text, meant):
    view = await agent.pause("Region?", expires_in=text)
    assert view.expires_at - view.created_at == meant


@pytest.mark.parametrize(
    ("cause", "texts"),
    [
        ("no fixed length", ["1 month", "2 years", "P1M", "P1Y2D", "1y"]),
        ("minutes or months", ["1M", "3 M"]),
        ("largest first", ["1m 2d", "1h 1h"]),
        ("2h15m", ["soon", "1h30", "1:30", "1,5 hours", "-5m", "P", "PT", "5 m and", "2 eons", "1s" * 5000]),
    ],
)
async def test_what_could_mean_two_things_or_none_is_refused_with_the_cause(agent, cause, texts):
    for text in texts:
        with pytest.raises(Refusal, match=cause):
            await agent.pause("Region?", expires_in=text)
