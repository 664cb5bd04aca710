"""A fake Langfuse server on loopback, with the rules of its scores API and its OTLP route."""

import json
import re
from base64 import b64encode
from datetime import UTC, datetime
from uuid import uuid4

from langfuse import Langfuse
from opentelemetry.sdk.trace import TracerProvider

from tests.support.otlp_server import OtlpServer


class LangfuseServer(OtlpServer):
    """Use it as a context manager. `client()` gives a real client that points at it.

    `replies` has (status, body, headers) to answer the next score requests with, and
    `rejected_names` the score names to reject.
    """

    def __init__(self):
        super().__init__()
        # The client keeps one connection for each public key, for the life of the process.
        self.public_key, self.secret_key = f"pk-lf-{uuid4()}", "sk-lf-test"
        self.max_bytes = 1_000_000
        self.replies = []
        self.rejected_names = set()
        self.request_sizes = []
        self._rows = {}
        self._clients = []

    def __exit__(self, *exception):
        for client in self._clients:
            client.shutdown()
        super().__exit__(*exception)

    @property
    def scores(self):
        """The scores as they were sent, without those that were replaced."""
        return list(self._rows.values())

    def client(self, **options):
        """The default tracer provider is private, because Langfuse would set the global one."""
        defaults = {
            "public_key": self.public_key,
            "secret_key": self.secret_key,
            "tracer_provider": TracerProvider(),
        }
        self._clients.append(Langfuse(base_url=self.url, **defaults | options))
        return self._clients[-1]

    def answer(self, path, headers, body):
        credentials = b64encode(f"{self.public_key}:{self.secret_key}".encode()).decode()
        if headers["Authorization"] != f"Basic {credentials}":
            return 401, {"message": "Invalid credentials."}, {}
        if path != "/api/public/scores":
            return super().answer(path, headers, body)
        self.request_sizes.append(len(body))
        if self.replies:
            return self.replies.pop(0)
        if len(body) > self.max_bytes:
            return 413, {"message": "Body exceeded the limit"}, {}
        return self._store_scores(json.loads(body))

    def handle_delete(self, path):
        id = path.removeprefix("/api/public/scores/")
        self._rows = {key: score for key, score in self._rows.items() if score["id"] != id}
        return 202, {"message": "Score deletion queued successfully"}, {}

    def _store_scores(self, scores):
        errors = []
        for score in scores:
            if message := self._get_validation_error(score):
                errors.append({"message": message})
                continue
            timestamp = datetime.fromisoformat(
                score.get("timestamp") or datetime.now(UTC).isoformat()
            )
            self._rows[timestamp.astimezone(UTC).date(), score["name"], score["id"]] = score
        if not errors:
            return 202, {"message": "Accepted"}, {}
        counts = {"accepted": len(scores) - len(errors), "rejected": len(errors)}
        return 207, {**counts, "errors": errors}, {}

    def _get_validation_error(self, score):
        if score["name"] in self.rejected_names:
            return "This name is not allowed"
        targets = score.keys() & {"traceId", "sessionId", "datasetRunId"}
        if len(targets) != 1 or ("observationId" in score and "traceId" not in score):
            return "A score needs exactly one target"
        if not re.fullmatch(r"(?!langfuse)[a-z0-9_-]{1,40}", score.get("environment", "default")):
            return "Invalid environment"
        return None if _is_valid_value(score["value"], score["dataType"]) else "Invalid value"


def _is_valid_value(value, data_type):
    if data_type in ("NUMERIC", "BOOLEAN"):
        return type(value) in (int, float) and (data_type == "NUMERIC" or value in (0, 1))
    if not isinstance(value, str):
        return False
    return data_type == "CATEGORICAL" or 1 <= len(value.encode("utf-16-le")) // 2 <= 500
