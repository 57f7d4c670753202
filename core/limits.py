"""The bounds that an operator may set."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    max_request_bytes: int = 1024 * 1024
    max_message_bytes: int = 64 * 1024
    max_json_depth: int = 64
    max_key_length: int = 200
    max_page_items: int = 500
    max_log_events: int = 10_000
    max_open_waits: int = 10_000
    default_expiry: timedelta = timedelta(days=7)
    max_expiry: timedelta = timedelta(days=365)
    claim_window: timedelta = timedelta(days=7)
    """How long approved work waits for a claim before it is stopped."""
    default_lease: timedelta = timedelta(minutes=10)
    max_hold: timedelta = timedelta(hours=2)
    """How long one attempt may be held in all, however often its lease is renewed."""
