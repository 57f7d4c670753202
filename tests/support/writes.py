"""Writes for the log's port, made without the service, so that a test chooses every column."""

from dataclasses import replace
from datetime import timedelta

from pausemesh.core import Event, lifecycle
from pausemesh.core.ports import Write


def paused(id, now, *, owner="local", marks=None, expires_in=60, message="Which?", **fields):
    expires_at = (now + timedelta(seconds=expires_in)).isoformat()
    data = {"kind": "input", "message": message, "expires_at": expires_at, **fields}
    event = Event(id=id, version=1, type="paused", at=now, by={"name": owner}, data=data)
    return Write(lifecycle.apply(None, event), 0, [event], marks or {})


def then(write, type="cancelled", *, marks=None, **data):
    """The write that follows this one."""
    state = write.state
    event = Event(id=state.id, version=state.version + 1, type=type, at=state.updated_at, data=data)
    return Write(lifecycle.apply(state, event), write.revision + 1, [event], marks or {})


def marking(write, marks):
    """A write with no event that follows this one."""
    return Write(write.state, write.revision + 1, [], marks)


def altered(write, **fields):
    return write._replace(state=replace(write.state, **fields))
