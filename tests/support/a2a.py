"""The official A2A client, over any interface of the card."""

import warnings
from contextlib import asynccontextmanager
from uuid import uuid4

import httpx
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Legacy A2A tracing", DeprecationWarning)
    from a2a.client import A2ACardResolver, ClientConfig, ClientFactory


@asynccontextmanager
async def a2a_client(url, key=None, binding="JSONRPC", version="1.0", streaming=False):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"} if key else {}) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        (chosen,) = [
            each
            for each in card.supported_interfaces
            if (each.protocol_binding, each.protocol_version) == (binding, version)
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.append(chosen)
        config = ClientConfig(httpx_client=http, streaming=streaming, supported_protocol_bindings=[binding])
        yield ClientFactory(config).create(card)


async def send(client, content, **fields):
    """Send text or a data part, and give the task as JSON."""
    part = {"text": content} if isinstance(content, str) else {"data": content}
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [part], **fields}
    (reply,) = [
        each async for each in client.send_message(ParseDict({"message": message}, SendMessageRequest()))
    ]
    return MessageToDict(reply.task)
