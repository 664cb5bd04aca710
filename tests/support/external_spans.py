"""Spans as other libraries create them, and a collection that records the cases it receives."""

import json

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from evalr_tracing import EvaluationSpanProcessor, MetricCollection, configure, flush, metric
from tests.support.app import read_table_rows

QUESTION, ANSWER, POLICY = "Can I get a refund?", "Yes, within 30 days.", "Refunds take 30 days."
AGENT = {"gen_ai.operation.name": "invoke_agent"}


def configure_recorder(when=None, **settings):
    """Configure the collection "Recorder". Returns a function that flushes and gives its cases."""
    cases = []

    @metric
    def record_case(case):
        cases.append(case)
        return True

    def get_cases():
        assert flush()
        return cases

    configure(collections=[MetricCollection("Recorder", [record_case], when=when)], **settings)
    return get_cases


def read_stored_rows(table="spans"):
    """The rows in order of their start, with their JSON column parsed."""
    assert flush()
    rows = sorted(read_table_rows(table), key=lambda row: row["started"])
    column = "messages" if table == "turns" else "content"
    return [row | {column: json.loads(row[column])} for row in rows]


def read_costs():
    """The cost of each stored span that has one."""
    return [span["content"]["cost"] for span in read_stored_rows() if "cost" in span["content"]]


def build_message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def chat(request=QUESTION, reply=ANSWER, encode=json.dumps):
    """The attributes of a model call in the GenAI conventions. A string is one message."""
    inputs = [build_message("user", request)] if isinstance(request, str) else request
    outputs = [build_message("assistant", reply)] if isinstance(reply, str) else reply
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": encode(inputs),
        "gen_ai.output.messages": encode(outputs),
    }


def build_tool_span(name="search", arguments=None, result=POLICY):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments or {"topic": "refunds"}),
        "gen_ai.tool.call.result": result,
    }


def build_openinference_span(kind, span_input=None, output=None):
    values = {"openinference.span.kind": kind, "input.value": span_input, "output.value": output}
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in values.items() if v}


def build_retriever_span(*passages):
    texts = {f"retrieval.documents.{n}.document.content": p for n, p in enumerate(passages)}
    return build_openinference_span("RETRIEVER", "refunds") | texts


class Library:
    """An instrumented library, with a provider that has the processor."""

    def __init__(self, scope="some.library", **options):
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(EvaluationSpanProcessor())
        self.tracer = self.provider.get_tracer(scope)

    def open_span(self, name, attributes=None, **options):
        return self.tracer.start_as_current_span(name, attributes=attributes, **options)

    def emit_span(self, name, attributes=None, **options):
        self.tracer.start_span(name, attributes=attributes, **options).end()

    def start_span(self, name, parent=None):
        """As a callback does: the span is not current, and has no attribute until `end_span`."""
        return self.tracer.start_span(name, parent and trace.set_span_in_context(parent))

    def end_span(self, span, attributes):
        span.set_attributes(attributes)
        span.end()
