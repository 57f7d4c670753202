"""A proxy on loopback that loses replies, or gives pages of its own."""

import threading
from collections import deque
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def proxy(upstream, tls=None):
    """Each request takes the next of `plan`, or else passes. `seen` has the path of each.

    "drop" passes the request on and loses the reply, and "half" gives half of it, with no length.
    A number is that status with a page of HTML, and the request goes no further.
    """
    state = SimpleNamespace(plan=deque(), seen=[], url=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            step = state.plan.popleft() if state.plan else "pass"
            state.seen.append(self.path)
            if isinstance(step, int):
                self.answer(step, "text/html", f"<html>\n<pre>{self.headers}</pre>\n</html>".encode())
                return
            connection = HTTPConnection(upstream.removeprefix("http://"))
            try:
                connection.request(self.command, self.path, sent, dict(self.headers))
                reply = connection.getresponse()
                body = reply.read()
            finally:
                connection.close()
            if step != "drop":
                body = body[: len(body) // 2] if step == "half" else body
                self.answer(reply.status, reply.getheader("content-type"), body)

        do_POST = do_GET

        def answer(self, status, media_type, body):
            with suppress(OSError):
                self.send_response(status)
                self.send_header("content-type", media_type)
                self.send_header("location", f"{state.url}/elsewhere")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        state.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
