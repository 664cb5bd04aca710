"""A loopback webhook that records each accepted request."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T000/B000/hunter2hunter2"


class Webhook(ThreadingHTTPServer):
    """Responds with each status in `script`, and then accepts every message."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/{SECRET}"
        self.script = deque()
        self.received = []  # (path, payload)
        self.requests = 0

    @property
    def texts(self):
        return [payload["text"] for _, payload in self.received]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status = self.server.script.popleft() if self.server.script else 200
        self.server.requests += 1
        if status == 200:
            self.server.received.append((self.path, body))
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
