"""A stand-in for Google Cloud Storage's S3 interface: no bulk delete, and 404 for deleting what is absent."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class _Handler(BaseHTTPRequestHandler):
    @property
    def key(self):
        return urlsplit(self.path).path[1:].partition("/")[2]

    def body(self):
        return self.rfile.read(int(self.headers["content-length"]))

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.send_header("etag", '"1"')
        self.send_header("last-modified", "Wed, 01 Jan 2020 00:00:00 GMT")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_PUT(self):
        self.server.objects[self.key] = self.body()
        self.reply(200)

    def do_GET(self):
        objects = dict(self.server.objects)
        if self.key:
            return self.reply(200, objects[self.key]) if self.key in objects else self.reply(404)
        [prefix] = parse_qs(urlsplit(self.path).query)["prefix"]
        listed = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(content)}</Size>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for key, content in objects.items()
            if key.startswith(prefix)
        )
        return self.reply(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())

    do_HEAD = do_GET

    def do_DELETE(self):
        self.reply(404 if self.server.objects.pop(self.key, None) is None else 204)

    def do_POST(self):
        self.body()
        self.reply(400, b"<Error><Code>NotImplemented</Code></Error>")

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def cloud_storage():
    """It has `objects`, and the `variables` that lead to it."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.objects = {}
        server.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
