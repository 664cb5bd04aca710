"""The real SDKs talk to a scripted server on loopback, and to nothing else."""

import json
import os
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zlib import crc32

import pytest

from tests.support.recorded_cases import recorded_cases, submit_case  # noqa: F401

# LiteLLM reads these at import.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_TELEMETRY="False",
    NO_GCE_CHECK="true",
)


def encode_server_sent_event(event):
    name = event.get("type") or event.get("event_type")
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(event)}\n\n").encode()


def encode_aws_event(event):
    """One frame of `application/vnd.amazon.eventstream`."""
    ((name, body),) = event.items()
    message_type = "exception" if name.endswith("Exception") else "event"
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in {":message-type": message_type, f":{message_type}-type": name}.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", crc32(frame))


class ReplayHandler(BaseHTTPRequestHandler):
    """Sends `server.reply`: a dictionary as JSON, and a list as a stream of events."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.reply
        if isinstance(reply, dict):
            content_type, body = "application/json", json.dumps(reply).encode()
        elif self.path == "/api/chat":
            content_type, body = "application/x-ndjson", "\n".join(map(json.dumps, reply)).encode()
        elif self.path.startswith("/model/"):
            content_type = "application/vnd.amazon.eventstream"
            body = b"".join(map(encode_aws_event, reply))
        else:
            content_type, body = "text/event-stream", b"".join(map(encode_server_sent_event, reply))
        self.send_response(self.server.status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), ReplayHandler) as server:
        server.url, server.status = f"http://127.0.0.1:{server.server_port}", 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
