"""Real receivers of notices, on loopback."""

import email
import email.policy
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import anyio
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

SECRET = "whsec_" + "c2lnbmVk" * 4


async def until(condition, seconds=30):
    with anyio.fail_after(seconds):
        while not condition():
            await anyio.sleep(0.01)


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    def verified(self):
        return Webhook(SECRET).verify(self.body, self.headers)

    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        post = Post(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        status = self.server.reply(post)
        self.server.posts.append(post)
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@contextmanager
def http_receiver(port=0):
    """It has `url` and `posts`. Set `reply` to a function from a post to a status, or to None to hang."""
    with ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server:
        server.posts, server.reply, server.closing = [], lambda post: 200, threading.Event()
        server.headers, server.body = {}, b""
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def mail_address(port):
    return f"mailto://127.0.0.1:{port}?from=pause@example.com&to=ops@example.com"


class Mailbox:
    def __init__(self, port):
        self.address = mail_address(port)
        self.mails = []

    @property
    def subjects(self):
        return [mail["subject"] for mail in self.mails]

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def smtp_receiver():
    mailbox = Mailbox(port := free_port())
    controller = Controller(mailbox, hostname="127.0.0.1", port=port, server_hostname="localhost")
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
