"""One contender of `tracing_cost`: a library, set up as its users would, and its workloads.

It runs as a script in that library's venv: `python tracing_sides.py CONTENDER URL`. Each line on
standard input names a workload, and is answered with one line of JSON.
"""

import asyncio
import gc
import json
import os
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

# By workload: how many times one round runs it, and the spans that each run makes.
WORKLOADS = {
    "turn": (400, 3),
    "async turn": (200, 3),
    "turn with a test case": (200, 3),
    "200 messages": (30, 1),
    "nested pydantic": (100, 1),
    "1,000 spans": (1, 1000),
    "50 MB argument": (1, 1),
}
CHUNKS = 10_000
_SENTENCES = (
    "Orders ship from the nearest warehouse within two working days.",
    "Refunds go back to the card that paid, and take 5 to 10 days to show.",
    "Note: the plan renews each month unless it is cancelled before the 28th.",
    "Customers in the EU can return any item within 14 days of delivery.",
    "If the parcel is damaged, keep the packaging and send us a photo.",
    "The warranty covers parts and labour, but it doesn’t cover water damage.",
    "Business accounts get a named contact and invoices with 30-day terms.",
    "Gift cards never expire and can be combined with other offers.",
    "A password can be reset from the sign-in page at any time.",
    "Delivery to islands and remote areas may take up to a week longer.",
)
_random = random.Random(0)


class Library(NamedTuple):
    observe: Callable  # takes the span's kind, and returns a decorator
    set_case: Callable  # takes the question, the reply and the passages
    flush: Callable


def generate_text(size):
    return " ".join(_random.choices(_SENTENCES, k=size // 67))


def create_exporting_provider(url):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    return provider


def set_up_evalr(url, *, exports=False, **settings):
    import evalr_tracing as evalr

    provider = create_exporting_provider(url) if exports else None
    evalr.configure(tracer_provider=provider, export_content=exports, **settings)

    def set_case(question, reply, passages):
        case = evalr.LLMTestCase(input=question, actual_output=reply, retrieval_context=passages)
        evalr.update_current_span(test_case=case)

    def flush():
        return evalr.flush() and (not provider or provider.force_flush())

    return Library(lambda kind: evalr.observe(type=kind), set_case, flush)


def set_up_logfire(url):
    import logfire
    from opentelemetry import trace

    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{url}/v1/traces"
    logfire.configure(send_to_logfire=False, console=False, metrics=False)

    def set_case(question, reply, passages):
        case = {"input": question, "output": reply, "passages": passages}
        trace.get_current_span().set_attributes(case)

    observe = logfire.instrument(record_return=True, allow_generator=True)
    return Library(lambda kind: observe, set_case, partial(logfire.force_flush, 60_000))


def set_up_langfuse(url):
    import langfuse

    client = langfuse.Langfuse(public_key="pk-local", secret_key="sk-local", base_url=url)

    def observe(kind):
        return langfuse.observe(as_type={"llm": "generation"}.get(kind, kind))

    def set_case(question, reply, passages):
        client.update_current_span(input=question, output=reply, metadata={"passages": passages})

    return Library(observe, set_case, client.flush)


def set_up_deepeval(url):
    os.environ.update(CONFIDENT_BASE_URL=url, CONFIDENT_OTEL_URL=url, CONFIDENT_API_KEY="local")
    from deepeval import tracing
    from deepeval.test_case import LLMTestCase

    def set_case(question, reply, passages):
        case = LLMTestCase(input=question, actual_output=reply, retrieval_context=passages)
        tracing.update_current_span(test_case=case)

    flush = partial(tracing.trace_manager.flush, 120)
    return Library(lambda kind: tracing.observe(type=kind), set_case, flush)


def set_up_bare_sdk(url):
    """No library: bare SDK spans with JSON in and out, and nothing masked, truncated or sampled."""
    from opentelemetry import trace
    from pydantic_core import to_json

    provider = create_exporting_provider(url)
    tracer = provider.get_tracer("floor")

    def observe(function):
        def call(*args):
            with trace.use_span(span := tracer.start_span(function.__name__), end_on_exit=True):
                result = function(*args)
                content = {"input": to_json(args).decode(), "output": to_json(result).decode()}
                span.set_attributes(content)
                return result

        return call

    return Library(lambda kind: observe, None, provider.force_flush)


CONTENDERS = {
    "exporting": partial(set_up_evalr, exports=True, store_traces=False),
    "storing": set_up_evalr,
    "unsampled": partial(set_up_evalr, sample_rate=0),
    "one in ten": partial(set_up_evalr, sample_rate=0.1),
    "floor": set_up_bare_sdk,
    "logfire": set_up_logfire,
    "langfuse": set_up_langfuse,
    "deepeval": set_up_deepeval,
}


class Item(BaseModel):
    sku: str
    quantity: int
    price: float
    tags: list[str]


class Order(BaseModel):
    number: int
    note: str
    items: list[Item]


class Customer(BaseModel):
    name: str
    orders: list[Order]


def build_workloads(library):
    """By workload: a function that makes an argument, and the function that is timed on it."""
    observe, loop = library.observe, asyncio.new_event_loop()
    passage_sets = [[generate_text(800) for _ in range(4)] for _ in range(50)]
    replies = [generate_text(700) for _ in range(50)]

    @observe("retriever")
    def retrieve(question):
        return passage_sets[hash(question) % 50]

    @observe("llm")
    def generate(question, passages):
        return replies[hash(question) % 50]

    @observe("agent")
    def agent(question):
        return generate(question, retrieve(question))

    @observe("agent")
    def agent_with_case(question):
        reply = generate(question, passages := retrieve(question))
        library.set_case(question, reply, passages)
        return reply

    @observe("retriever")
    async def retrieve_async(question):
        return passage_sets[hash(question) % 50]

    @observe("llm")
    async def generate_async(question, passages):
        return replies[hash(question) % 50]

    @observe("agent")
    async def agent_async(question):
        return await generate_async(question, await retrieve_async(question))

    @observe("agent")
    def accept(argument):
        return "Done."

    @observe("tool")
    def double(number):
        return 2 * number

    @observe("agent")
    def plan(steps):
        return sum(map(double, range(steps)))

    def create_question():
        return f"What happens to order {_random.randrange(10**6)} if I am away when it arrives?"

    def create_history():
        return [
            {"role": ("user", "assistant")[n % 2], "content": generate_text(250)}
            for n in range(200)
        ]

    def create_customer():
        items = [{"sku": f"A-{n}", "quantity": n, "price": 9.5, "tags": ["new"]} for n in range(5)]
        orders = [{"number": n, "note": generate_text(100), "items": items} for n in range(10)]
        return Customer(name="Ada", orders=orders)

    async def await_each(questions):
        for each in questions:
            await agent_async(each)

    def map_over(function):
        return lambda arguments: list(map(function, arguments))

    return {
        "turn": (create_question, map_over(agent)),
        "async turn": (
            create_question,
            lambda questions: loop.run_until_complete(await_each(questions)),
        ),
        "turn with a test case": (create_question, map_over(agent_with_case)),
        "200 messages": (create_history, map_over(accept)),
        "nested pydantic": (create_customer, map_over(accept)),
        "1,000 spans": (lambda: 999, map_over(plan)),
        "50 MB argument": (lambda: generate_text(50_000) * 1000, map_over(accept)),
    }


def measure_round(library, create_argument, run, run_count):
    """CPU microseconds for each run: on this thread, and in the process to the end of a flush."""
    arguments = [create_argument() for _ in range(run_count)]
    gc.collect()
    process, thread = time.process_time(), time.thread_time()
    run(arguments)
    thread = time.thread_time() - thread
    library.flush()
    return [1e6 * thread / run_count, 1e6 * (time.process_time() - process) / run_count]


def measure_chunk_costs(library):
    """CPU microseconds that observing adds to each chunk of a sync and of an async stream."""

    def words():
        for _ in range(CHUNKS):
            yield "word "

    async def words_async():
        for _ in range(CHUNKS):
            yield "word "

    async def read(function):
        started, stream = time.thread_time(), function()
        if hasattr(stream, "__anext__"):
            async for _ in stream:
                pass
        else:
            for _ in stream:
                pass
        return 1e6 * (time.thread_time() - started) / CHUNKS

    observe = library.observe("llm")
    costs = [asyncio.run(read(observe(f))) - asyncio.run(read(f)) for f in (words, words_async)]
    library.flush()
    return costs


def measure_memory(library, create_argument, run, turns):
    """Resident megabytes after each tenth of `turns`."""
    sizes = []
    for _ in range(10):
        for _ in range(turns // 10_000):
            run([create_argument() for _ in range(1000)])
        library.flush()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes.append(pages * os.sysconf("SC_PAGESIZE") / 1e6)
    return sizes


def serve_requests(contender, url):
    protocol_output, sys.stdout = sys.stdout, sys.stderr  # some libraries print
    library = CONTENDERS[contender](url)
    work = build_workloads(library)
    for line in sys.stdin:
        match json.loads(line):
            case ["stream"]:
                answer = measure_chunk_costs(library)
            case ["memory", turns]:
                answer = measure_memory(library, *work["turn"], turns)
            case [name]:
                answer = measure_round(library, *work[name], WORKLOADS[name][0])
        print(json.dumps(answer), file=protocol_output, flush=True)


if __name__ == "__main__":
    serve_requests(*sys.argv[1:])
