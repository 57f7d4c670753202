"""An AG-UI client for tests. The official package validates every event that it reads."""

import json

import httpx
from ag_ui.core import Event
from pydantic import TypeAdapter

_EVENT = TypeAdapter(Event)


def validated(event):
    """The event, if the official models read it with no unknown member and write it back the same."""
    model = _EVENT.validate_python(event)
    assert not model.model_extra
    assert model.model_dump(mode="json", by_alias=True) == event
    return event


def resolved(id, payload):
    return {"interruptId": id, "status": "resolved", "payload": payload}


def cancelled(id):
    return {"interruptId": id, "status": "cancelled"}


def interrupts(events):
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return events[-1]["outcome"].get("interrupts", [])


def events_of(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, rest = response.text.split("\n\n")
    assert rest == ""
    assert "\r" not in response.text
    return [json.loads(frame.removeprefix("data: ")) for frame in frames]


async def post(url, key, **request):
    headers = request.pop("headers", {}) | ({"Authorization": f"Bearer {key}"} if key else {})
    # Plain HTTP on loopback: loading the certificates for each call would only cost time.
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
        return await http.post(f"{url}/ag-ui", headers=headers, **request)


async def run(url, key, thread, *resume, **more):
    """The events of one run."""
    body = {"threadId": thread, "runId": "run-1", "messages": [], "resume": list(resume)} | more
    return [validated(event) for event in events_of(await post(url, key, json=body))]
