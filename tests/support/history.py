"""Fill a store with a support agent's traffic, over several days and two releases.

The traffic goes through the product. Only the times are moved back afterwards.
To create one: `python -m tests.support.history PATH`.
"""

import random
import sys
from contextlib import closing
from dataclasses import dataclass, field

from sqlalchemy import select

from evalr_tracing import (
    Budget,
    LLMTestCase,
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_thread,
    flush,
    observe,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._runtime import state
from evalr_tracing._store import schema
from evalr_tracing._store.database import Store
from evalr_tracing._store.location import Location
from evalr_tracing.metrics import Faithfulness, PIILeakage, Repetition, TurnFaithfulness

RELEASES = {"1.4.0": 0.06, "1.5.0": 0.45}  # the rate of unfaithful answers
DAY = 86_400 * 10**9
# A question, the passage that answers it, and a plausible unfaithful answer.
TOPICS = [
    (
        "How long does a refund take?",
        "Refunds reach your card within 5 working days.",
        "Refunds reach your card within 30 working days.",
    ),
    (
        "Is shipping free?",
        "Shipping is free for orders over $50.",
        "Shipping is free for orders over $20.",
    ),
    (
        "Can I return opened headphones?",
        "Opened headphones can be returned within 14 days.",
        "Opened headphones can be returned within 90 days.",
    ),
    (
        "How long is the warranty on a laptop?",
        "Laptops have a warranty of 2 years.",
        "We also replace stolen devices at no charge, anywhere in the world.",
    ),
    (
        "When is support open?",
        "Support is open on weekdays from 9 to 17.",
        "A specialist will phone you tonight with a discount voucher.",
    ),
]
GREETING = "Our help pages cover this topic."


@dataclass
class Traffic:
    """The ids that `fill_store` recorded, as expected values for tests."""

    threads: list[str] = field(default_factory=list)
    traces: list[str] = field(default_factory=list)
    unfaithful_traces: list[str] = field(default_factory=list)  # trace ids
    without_passages: list[str] = field(default_factory=list)  # faithfulness gives no score


def fill_store(store=".evalr/evalr.db", *, conversations=42, days=7, **settings):
    """Three turns in each conversation. The first half is of 1.4.0, the second of 1.5.0."""
    rng, traffic = random.Random(7), Traffic()
    for release, unfaithful_rate in RELEASES.items():
        configure(
            collections=[
                MetricCollection("Answers", [Faithfulness(), PIILeakage()]),
                MetricCollection("Conversations", [TurnFaithfulness(), Repetition()]),
            ],
            budget=Budget(max_evaluations=100_000, max_cost=5.0),
            store=store,
            environment="production",
            release=release,
            **settings,
        )
        for _ in range(conversations // 2):
            number = len(traffic.threads)
            traffic.threads.append(f"chat-{number}")
            for topic in rng.sample(TOPICS, 3):
                omits_passages = len(traffic.traces) % 25 == 24
                is_unfaithful = rng.random() < unfaithful_rate and not omits_passages
                _answer_question(
                    topic[0], number, is_unfaithful, omits_passages, traffic.traces.append
                )
                traffic.unfaithful_traces += traffic.traces[-1:] * is_unfaithful
                traffic.without_passages += traffic.traces[-1:] * omits_passages
            evaluate_thread(f"chat-{number}", "Conversations")
        assert flush(60)
    state.install_runtime(None)
    _distribute_timestamps(store, traffic.threads, days)
    return traffic


@observe(type="retriever", name="search_help_pages")
def _retrieve_passages(question):
    return [
        GREETING,
        *(passage for topic_question, passage, _ in TOPICS if topic_question == question),
    ]


@observe(type="llm", name="write_reply", model="support-model")
def _write_reply(question, is_unfaithful):
    _, faithful, unfaithful = next(topic for topic in TOPICS if topic[0] == question)
    return f"{GREETING} {unfaithful if is_unfaithful else faithful}"


@observe(type="agent", name="answer", metric_collection="Answers")
def _answer_question(question, chat, is_unfaithful, omits_passages, on_trace_id):
    on_trace_id(current_trace_id())
    passages = None if omits_passages else _retrieve_passages(question)
    reply = _write_reply(question, is_unfaithful)
    case = LLMTestCase(input=question, actual_output=reply, retrieval_context=passages)
    update_current_span(test_case=case)
    update_current_trace(
        input=question,
        output=reply,
        thread_id=f"chat-{chat}",
        user_id=f"user-{chat % 5}",
        tags=["mobile" if chat % 3 else "web"],
    )
    return reply


def _distribute_timestamps(location, threads, days):
    """Shift the conversations' timestamps to distribute them evenly over the last `days`."""
    step = days * DAY // len(threads)
    with (
        closing(Store(Location.parse(location), busy_timeout=10)) as store,
        store.begin_write() as db,
    ):
        for age, thread in enumerate(reversed(threads)):
            roots = select(schema.traces.c.root).where(schema.traces.c.thread_id == thread)
            for table in ("scores", "misses", "cases", "turns", "traces", "spans"):
                columns = getattr(schema, table).c
                times = [columns[name] for name in ("time", "started", "ended") if name in columns]
                condition = (
                    columns.root.in_(roots) if table == "spans" else columns.thread_id == thread
                )
                shifted = {column: column - age * step for column in times}
                db.execute(getattr(schema, table).update().where(condition).values(shifted))


if __name__ == "__main__":
    fill_store(sys.argv[1], conversations=400, days=14)
