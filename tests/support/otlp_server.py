"""An OTLP/HTTP collector on loopback, which stores the spans and events that it receives."""

import gzip
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class ReceivedRecord:
    """A span or an event. Ids are hex, and empty where there is none."""

    name: str
    trace_id: str
    span_id: str
    attributes: dict
    time: int
    scope: str
    parent_id: str = ""


class OtlpServer:
    """Use it as a context manager, and export to `url` + `/v1/traces` or `/v1/logs`."""

    def __init__(self):
        self.spans = []
        self.events = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.backend = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, headers, body):
        """Return the status, the JSON body (or None) and the headers of the response."""
        if path.endswith("/v1/traces"):
            self.spans += _decode_spans(ExportTraceServiceRequest.FromString(body))
        elif path.endswith("/v1/logs"):
            self.events += _decode_events(ExportLogsServiceRequest.FromString(body))
        else:
            return 404, {"message": "Not found"}, {}
        return 200, None, {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self._send_response(*self.server.backend.answer(self.path, self.headers, body))

    def do_DELETE(self):
        self._send_response(*self.server.backend.handle_delete(self.path))

    def _send_response(self, status, reply, headers):
        content = b"" if reply is None else json.dumps(reply).encode()
        kind = "application/x-protobuf" if reply is None else "application/json"
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def _decode_spans(request):
    return [
        _decode_record(span, span.name, span.end_time_unix_nano, group, span.parent_span_id.hex())
        for resource in request.resource_spans
        for group in resource.scope_spans
        for span in group.spans
    ]


def _decode_events(request):
    return [
        _decode_record(record, record.event_name, record.time_unix_nano, group)
        for resource in request.resource_logs
        for group in resource.scope_logs
        for record in group.log_records
    ]


def _decode_record(message, name, time, group, parent_id=""):
    attributes = {pair.key: _decode_value(pair.value) for pair in message.attributes}
    ids = message.trace_id.hex(), message.span_id.hex()
    return ReceivedRecord(name, *ids, attributes, time, group.scope.name, parent_id)


def _decode_value(value):
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_decode_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: _decode_value(pair.value) for pair in value.kvlist_value.values}
        case kind:
            return getattr(value, kind)
