"""A model on loopback whose every move is the test's. It speaks the Anthropic, OpenAI and Gemini APIs.

The host's request stays open until the test gives the next move, so the test itself is the script:

    pending = json_in(model.use("pause", message="Go on?"))
    model.say("I have asked.")
"""

import itertools
import json
import queue
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEADLINE = 60
_ids = itertools.count(1)


def eventually(find, explain):
    """What `find` returns, as soon as that is true. `explain` words the failure."""
    deadline = time.monotonic() + DEADLINE
    while not (found := find()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return found


def json_in(text):
    """The JSON object in a tool's result, without the words that the host puts around it."""
    assert "{" in text, text
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


@dataclass(frozen=True)
class _Call:
    id: str
    tool: str
    arguments: dict


class ScriptedModel(ThreadingHTTPServer):
    """It is also a proxy that refuses everything, which keeps a host off the network."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """The body of each request in the conversation, oldest first."""
        self.explain = lambda: ""
        """What the host has shown, for the message of a failure."""
        self.server = "pausemesh"
        """The MCP server whose tools it calls."""
        self._moves = queue.SimpleQueue()
        self._postponed = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._moves.put(None)
        self.shutdown()
        self.server_close()

    def call(self, tool, /, **arguments):
        """Makes a tool call the next move, and returns its id. The host's prefix may be left out."""
        call = _Call(f"call_{next(_ids)}", tool, arguments)
        self._moves.put(call)
        return call.id

    def call_together(self, tool, *arguments):
        """Makes several calls of one tool the next move, in the Anthropic API. Returns their ids."""
        calls = [_Call(f"call_{next(_ids)}", tool, each) for each in arguments]
        self._moves.put(calls)
        return [each.id for each in calls]

    @property
    def results(self):
        """The text that the model has been given for each finished call, by the call's id."""
        return dict(_results(self.requests[-1])) if self.requests else {}

    def result(self, id):
        self._wait(lambda: id in self.results, f"the result of {id}")
        return self.results[id]

    def use(self, tool, /, **arguments):
        return self.result(self.call(tool, **arguments))

    def say(self, text):
        """Ends the turn."""
        self._moves.put(text)

    def told(self, text):
        """The first message to the model that holds `text`, wherever the host put it."""
        return self._wait(
            lambda: [found for body in self.requests for found in _strings(_messages(body)) if text in found],
            repr(text),
        )[0]

    def next_move(self, body):
        """The reply to a request, once the test has given it. None when the test is over."""
        self.requests.append(body)
        move = self._postponed.pop() if self._postponed else self._moves.get()
        names = [tool.get("name", "") for tool in body["tools"]]
        if move is None:
            self._moves.put(None)
        elif isinstance(move, _Call) and "ToolSearch" in names and _full_name(move, names) not in names:
            # Claude Code offers an MCP tool only after a search, which fails until the server has started.
            time.sleep(0.1)
            self._postponed.append(move)
            query = f"select:{move.tool},mcp__{self.server}__{move.tool}"
            return _Call(f"search_{next(_ids)}", "ToolSearch", {"query": query})
        return move

    def _wait(self, find, what):
        return eventually(find, lambda: f"The model was never sent {what}.\n{self.explain()}")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.send_error(403)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = _APIS.get(self.path.partition("?")[0].rpartition("/")[2].rpartition(":")[2])
        if api is None:
            return self.send_error(404)
        # Without tools it is a side request, such as for a title.
        move = self.server.next_move(body) if body.get("tools") else "OK"
        if move is None:
            return None
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(body, move):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode("ascii"))
        return None


def _anthropic(body, move):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": body["model"]}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    for index, each in enumerate(move if isinstance(move, list) else [move]):
        if isinstance(each, _Call):
            name = _full_name(each, [tool["name"] for tool in body["tools"]])
            block = {"type": "tool_use", "id": each.id, "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(each.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": each}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "end_turn" if isinstance(move, str) else "tool_use"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def _openai(body, move):
    if isinstance(move, _Call):
        spaces = {inner["name"]: tool["name"] for tool in body["tools"] for inner in tool.get("tools", ())}
        item = {"type": "function_call", "call_id": move.id, "arguments": json.dumps(move.arguments)}
        item |= {"name": move.tool, "namespace": spaces.get(move.tool)}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": move}]}
    response = {"id": f"resp_{next(_ids)}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _gemini(body, move):
    part = {"text": move}
    if isinstance(move, _Call):
        names = [one["name"] for tool in body["tools"] for one in tool.get("functionDeclarations", ())]
        part = {"functionCall": {"id": move.id, "name": _full_name(move, names), "args": move.arguments}}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


_APIS = {"messages": _anthropic, "responses": _openai, "streamGenerateContent": _gemini}


def _full_name(call, names):
    return next((name for name in names if name.endswith(f"_{call.tool}")), call.tool)


def _messages(body):
    return body.get("messages") or body.get("input") or body["contents"]


def _results(body):
    """Each tool result in a request, as its call's id and its text."""
    for message in _messages(body):
        if message.get("type") == "function_call_output":
            yield message["call_id"], _text(message["output"])
        for part in message.get("content") or message.get("parts") or ():
            if isinstance(part, dict) and part.get("type") == "tool_result":
                yield part["tool_use_id"], _text(part["content"])
            elif isinstance(part, dict) and (reply := part.get("functionResponse")):
                yield reply["id"], "\n".join(_strings(reply["response"]))


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
