"""A loopback server that implements the OpenAI, Anthropic, Bedrock and decision protocols.

It has no model. It answers from the request's own schema, so it proves the protocol only.

    with ModelServer(delay=0.5, fail_on=["free month"]) as server:
        judge = ChatJudge("openai/gpt-6-luna", base_url=server.url)
        server.script(Reply(429, headers={"retry-after": "1"}), Reply(body=b"garbage"), HANG)
        ...
        server.requests[0].body

By default a chat reply finds no fault, except in parts that contain a `fail_on` phrase, and a
decision model says yes with `probability`. `respond` may return a `Reply` for any request.

As a process, it prints its URL and serves until it is terminated. `GET /requests` gives the counts.

    python -m tests.support.model_server --delay 0.5 --chaos 0.1 --seed 1
"""

import argparse
import json
import random
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """A scripted response. Omitted fields are those of a valid response."""

    status: int = 200
    body: object = None  # the whole body, as bytes or JSON
    content: str | None = None  # the text of a chat model's message
    edit: Callable | None = None  # changes the valid body in place
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    drop: bool = False  # close the connection without a reply


HANG = Reply(delay=3600, drop=True)
CHAOS = (
    Reply(429, headers={"retry-after-ms": "50"}),
    Reply(500),
    Reply(body=b"<html>garbage"),
    Reply(content="Looks fine to me."),
    Reply(drop=True),
    HANG,
)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    content: bytes
    usage: tuple[int, int] | None = None  # the reported input and output tokens

    @property
    def size(self):
        return len(self.content)

    @property
    def schema(self):
        if "format" in self.body.get("output_config", {}):
            return self.body["output_config"]["format"]["schema"]
        if text_format := self.body.get("outputConfig", {}).get("textFormat"):
            return json.loads(text_format["structure"]["jsonSchema"]["schema"])
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema", {})

    @property
    def texts(self):
        """The text of each message, the system's first."""
        messages = [self.body.get("system"), *(m["content"] for m in self.body["messages"])]
        return [
            text if isinstance(text, str) else "".join(block.get("text", "") for block in text)
            for text in messages
            if text
        ]

    @property
    def characters(self):
        """The length of the messages and of the schema as compact JSON."""
        if "messages" not in self.body:
            return self.size
        schema = json.dumps(self.schema, separators=(",", ":")) if self.schema else ""
        return sum(map(len, self.texts)) + len(schema)


class ModelServer:
    def __init__(self, *, delay=0.0, fail_on=(), probability=0.9, respond=None, port=0):
        self.delay = delay
        self.fail_on = fail_on
        self.probability = probability
        self.respond = respond
        self.requests = []
        self.most_at_once = 0
        self._concurrency = 0
        self._script = deque()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._http = _Http(("127.0.0.1", port), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._closed.set()
        self._http.shutdown()
        self._http.server_close()

    def script(self, *replies):
        """Send these next, one for each request, and then valid responses again."""
        self._script.extend(replies)

    def cost(self, price):
        """The total bill at `price`, in dollars per million input and output tokens."""
        billed = [request.usage for request in self.requests if request.usage]
        return sum(tokens[0] * price[0] + tokens[1] * price[1] for tokens in billed) / 1e6

    def list_cost(self, model):
        """The total bill at the list price of "provider/model", which changes over time."""
        import genai_prices

        provider, _, name = model.partition("/")
        billed = (request.usage for request in self.requests if request.usage)
        usages = (genai_prices.Usage(input_tokens=i, output_tokens=o) for i, o in billed)
        prices = (genai_prices.calc_price(u, name, provider_id=provider) for u in usages)
        return float(sum(price.total_price for price in prices))

    def handle_request(self, request):
        """Return the reply and its body, or None to drop the connection."""
        with self._lock:
            self.requests.append(request)
            self._concurrency += 1
            self.most_at_once = max(self.most_at_once, self._concurrency)
            reply = self._script.popleft() if self._script else None
        reply = reply or (self.respond and self.respond(request)) or Reply()
        closed = self._closed.wait(self.delay + reply.delay)
        with self._lock:
            self._concurrency -= 1
        if closed or reply.drop:
            return None
        body = reply.body
        if body is None and reply.status != 200:
            body = {"error": {"message": "Scripted failure.", "type": "error", "code": None}}
        elif body is None:
            body = self._build_valid_body(request, reply.content)
            if reply.edit:
                reply.edit(body)
        return reply, body if isinstance(body, bytes) else json.dumps(body).encode()

    def _build_valid_body(self, request, content):
        path = request.path.partition("?")[0]
        if path.endswith(("/systemone", "/decisions")):
            request.usage = request.size // 4, len(request.body["questions"])
            return (_build_jev_body if path.endswith("/systemone") else _build_decisions_body)(
                request, self.probability
            )
        if content is None:
            content = json.dumps(build_verdicts(request, self.fail_on))
        request.usage = request.characters // 4, len(content) // 4
        if path.endswith("/converse"):
            return _build_converse_body(request, content)
        if path.endswith(("/messages", ":rawPredict")):
            return _build_anthropic_body(request, content)
        return _build_openai_body(request, content)


def build_verdicts(request, fail_on=()):
    """A document that is valid for the schema. Only parts with a `fail_on` phrase are faults."""
    document = build_example(request.schema, request.schema)
    system, case = request.texts[0], request.texts[-1]
    if not system.startswith("You judge an AI application"):
        return document
    parts = dict(_flatten_labels(json.loads(case))) if fail_on else {}
    for name, section in document.items():
        fault = f"\n{name} (fault if yes): " in system
        reasons = []
        for key, kind in request.schema["properties"][name]["properties"].items():
            if key == "why":
                continue
            is_faulty = any(phrase in parts.get(key, case) for phrase in fail_on)
            section[key] = (
                kind["enum"][0 if is_faulty else -1] if "enum" in kind else is_faulty == fault
            )
            reasons += [f"{key}: scripted fault"] * is_faulty
        section["why"] = "; ".join(reasons)
    return document


def _flatten_labels(value):
    for key, inner in value.items():
        yield key, json.dumps(inner, ensure_ascii=False)
        if isinstance(inner, dict):
            yield from _flatten_labels(inner)


def build_example(schema, root):
    """Return a value that is valid for `schema`."""
    if "$ref" in schema:
        return build_example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return build_example(schema["anyOf"][0], root)
    if "enum" in schema:
        return schema["enum"][-1]
    match schema.get("type", "object"):
        case "object":
            return {
                key: build_example(sub, root) for key, sub in schema.get("properties", {}).items()
            }
        case "array":
            return [build_example(schema["items"], root)]
        case "integer" | "number":
            return schema.get("maximum", 1)
        case kind:
            return {"boolean": True, "string": "text"}.get(kind)


def _build_openai_body(request, content):
    input_tokens, output_tokens = request.usage
    message = {"role": "assistant", "content": content, "refusal": None}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": request.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }


def _build_anthropic_body(request, content):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model", "claude"),
        "content": [{"type": "text", "text": content}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": _build_usage(request),
    }


def _build_converse_body(request, content):
    input_tokens, output_tokens = request.usage
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": content}]}},
        "stopReason": "end_turn",
        "usage": {
            "inputTokens": input_tokens,
            "outputTokens": output_tokens,
            "totalTokens": input_tokens + output_tokens,
        },
        "metrics": {"latencyMs": 1},
    }


def _build_usage(request):
    return dict(zip(("input_tokens", "output_tokens"), request.usage, strict=True))


def _distribute_probability(options, probability):
    """Return the probability of each option, with the last one highest, and the confidence."""
    count = len(options)
    probabilities = [(1 - probability) / (count - 1)] * (count - 1) + [probability]
    return probabilities, max(0.0, (probability - 1 / count) / (1 - 1 / count))


def _compute_mean_level(probabilities):
    return sum(level * probability for level, probability in enumerate(probabilities))


def _build_jev_body(request, probability):
    answers = {}
    for name, question in request.body["questions"].items():
        answer = answers[name] = {"type": question["type"]}
        if question["type"] == "noul":
            answer["noul"] = probability
            continue
        options = list(question["criteria"])
        probabilities, answer["confidence"] = _distribute_probability(options, probability)
        if question["type"] == "choice":
            answer["choice"] = options[-1]
            answer["probabilities"] = dict(zip(options, probabilities, strict=True))
        else:
            answer["score"] = _compute_mean_level(probabilities)
            answer["legend"] = {str(level): option for level, option in enumerate(options)}
            answer["probabilities"] = dict(zip(answer["legend"], probabilities, strict=True))
    return {"model": "jev-1.14.0", "answers": answers, "usage": _build_usage(request)}


def _build_decisions_body(request, probability):
    answers = []
    for question in request.body["questions"]:
        answer = {"type": question["type"], "name": question.get("name")}
        answers.append(answer)
        if question["type"] == "predicate":
            answer["probability"] = probability
            continue
        options = question.get("choices") or question["levels"]
        probabilities, answer["confidence"] = _distribute_probability(options, probability)
        answer["probabilities"] = [
            {"value": level, **option, "probability": probabilities[level]}
            for level, option in enumerate(options)
        ]
        if question["type"] == "choice":
            answer["choice"] = options[-1]["value"]
        else:
            answer["score"] = _compute_mean_level(probabilities)
    usage = _build_usage(request) | {
        "total_tokens": sum(request.usage),
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {"model": request.body["model"], "answers": answers, "usage": usage}


class _Http(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may disconnect, or be killed
            super().handle()

    def do_POST(self):
        size = int(self.headers["content-length"])
        raw = self.rfile.read(size)
        headers = {name.lower(): value for name, value in self.headers.items()}
        served = len(raw) == size and self.server.owner.handle_request(
            Request(self.path, headers, json.loads(raw), raw)
        )
        if served:
            self._send(*served)
        else:
            self.close_connection = True

    def do_GET(self):
        owner = self.server.owner
        billed = [request.usage for request in owner.requests if request.usage]
        counts = {
            "requests": len(owner.requests),
            "characters": sum(request.characters for request in owner.requests),
            "input_tokens": sum(tokens[0] for tokens in billed),
            "output_tokens": sum(tokens[1] for tokens in billed),
            "most_at_once": owner.most_at_once,
        }
        self._send(Reply(), json.dumps(counts).encode())

    def _send(self, reply, body):
        self.send_response(reply.status)
        headers = {"content-type": "application/json", "content-length": len(body)}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def get_refusing_url():
    """The URL of a port that refuses connections, and that stays reserved until exit."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"


def get_unused_url():
    """The URL of a server that has just stopped."""
    with ModelServer() as server:
        return server.url


@contextmanager
def start_server_process(*arguments):
    """The URL of a server in a subprocess, so that its CPU time is not measured."""
    command = [sys.executable, __file__, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description="Serve scripted model replies on loopback.")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--delay", type=float, default=0.0, help="seconds before each reply")
    parser.add_argument("--fail-on", action="append", default=[], metavar="PHRASE")
    parser.add_argument("--chaos", type=float, default=0.0, help="share of replies that fail")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generator = random.Random(arguments.seed)

    def respond(request):
        return generator.choice(CHAOS) if generator.random() < arguments.chaos else None

    with ModelServer(
        delay=arguments.delay, fail_on=arguments.fail_on, respond=respond, port=arguments.port
    ) as server:
        print(server.url, flush=True)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


if __name__ == "__main__":
    main()
