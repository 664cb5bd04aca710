"""Time every reading query and page on a store of 300,000 traces and a million scores.

    python -m benchmarks.big_store PATH [TRACES]

The store is built if it is missing, through the statements that the worker uses: 30 days, three
spans and a case of about 800 bytes for each trace, and one score in ten failing. Times are the
process's CPU time, the best of three, with the file in the operating system's cache.
"""

import json
import random
import sys
import time
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import httpx2

from evalr_tracing._model.scores import Fault, Score, Subject, compute_score_id
from evalr_tracing._store import schema
from evalr_tracing._store.batch import FailureRow, ScoreRow, SpanRow, TraceRow, TurnRow, WriteBatch
from evalr_tracing._store.database import Store
from evalr_tracing._store.location import Location
from evalr_tracing._store.saving import save_batch
from evalr_tracing.queries import Filter, History, NotFound, parse_filter
from tests.support.dashboard import AUTHORIZATION, serve_dashboard
from tests.support.history import DAY, TOPICS

TRACES_PER_BATCH = 600
TURNS_PER_THREAD = 6
FAILURE_RATES = {"faithfulness": 0.15, "answer_relevancy": 0.12, "pii_leakage": 0.02}
THREAD_FAILURE_RATES = {"turn_faithfulness": 0.2, "repetition": 0.05, "knowledge_retention": 0.1}
WORDS = " ".join(text for topic in TOPICS for text in topic).split()


def build_store(path, traces):
    rng, start_time, cpu_seconds = random.Random(1), time.time_ns() - 30 * DAY, 0.0
    passages = [" ".join(rng.choices(WORDS, k=36)) for _ in range(1000)]
    with closing(Store(Location.parse(path))) as store:
        for first in range(0, traces, TRACES_PER_BATCH):
            batch = WriteBatch()
            for number in range(first, first + TRACES_PER_BATCH):
                started = start_time + number * 30 * DAY // traces
                add_trace(batch, rng, number, started, 4 * number // traces, passages)
            before = time.process_time()
            with store.begin_write() as db:
                save_batch(db, batch, "benchmark")
            cpu_seconds += time.process_time() - before
            with store.begin_write() as db:
                reviewed = [item.score for item in rng.sample(batch.scores, 4)]
                rows = [(s.id, rng.random() < 0.8, started, s.version) for s in reviewed]
                db.execute(schema.reviews.insert().values(rows))
    print(f"Saving took {1e6 * cpu_seconds / traces:.0f} µs of CPU for each trace.")


def add_trace(batch, rng, number, started, release, passages):
    question, passage, _ = rng.choice(TOPICS)
    answer = f"{passage} This concerns order {number}."
    case = {"input": question, "actual_output": answer}
    case["retrieval_context"] = [passage, *rng.sample(passages, 3)]
    trace_id, ended = f"{rng.getrandbits(128):032x}", started + 10**9
    ids = [f"{rng.getrandbits(64):016x}" for _ in range(3)]
    keys = [f"{started + step:016x}{span_id}" for step, span_id in enumerate(ids)]
    thread, user = f"chat-{number // TURNS_PER_THREAD}", f"user-{number // TURNS_PER_THREAD % 5000}"
    environment = "staging" if number // TURNS_PER_THREAD % 10 == 0 else "production"
    tags = ("beta",) if number % 20_000 == 0 else (rng.choice(["web", "ios", "android"]),)
    labels = (thread, user, environment, f"1.{release}.0")
    content = json.dumps({"input": question, "output": answer})
    for key, span_id, kind in zip(keys, ids, ("agent", "retriever", "llm"), strict=True):
        parent = None if kind == "agent" else ids[0]
        row = (keys[0], key, span_id, parent, kind, kind, started, ended, "ok", content)
        batch.spans.append(SpanRow(*row))
    row = (keys[0], trace_id, "agent", started, ended, "ok", *labels, json.dumps(tags), "{}")
    batch.traces.append(TraceRow(*row))
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    batch.turns.append(
        TurnRow(thread, keys[0], trace_id, user, started, ended, json.dumps(messages))
    )
    span = Subject("span", ids[0], keys[0], ended, trace_id, ids[0], True, keys[0], *labels, tags)
    batch.cases.append((span, json.dumps(case)))
    fault = Fault("actual_output", 1, 0, len(passage))
    add_scores(batch, rng, span, "Answers", FAILURE_RATES, passage, fault)
    if number % TURNS_PER_THREAD == TURNS_PER_THREAD - 1:
        conversation = Subject(
            "thread", thread, thread, ended, None, None, True, None, *labels, tags
        )
        batch.cases.append((conversation, "{}"))
        fault = Fault("turns", 1, 0, len(passage), turn=2 * TURNS_PER_THREAD)
        add_scores(batch, rng, conversation, "Conversations", THREAD_FAILURE_RATES, passage, fault)


def add_scores(batch, rng, subject, collection, failure_rates, sentence, fault):
    for name, rate in failure_rates.items():
        score_id = compute_score_id(subject, collection, name)
        if rng.random() < 0.04:
            reason = "The budget 'application' is exhausted for this period (max_cost=5.0)."
            batch.failures.append(
                FailureRow(score_id, subject, collection, name, "skipped", reason)
            )
            continue
        passed = rng.random() >= rate
        score = Score(
            id=score_id,
            name=name,
            value=(passed + rng.random()) / 2,
            data_type="NUMERIC",
            passed=passed,
            reason="No fault in 2 sentences."
            if passed
            else f'Sentence 1 is at fault: "{sentence}"',
            collection=collection,
            evaluator="rules",
            version="1",
            faults=() if passed else (fault,),
        )
        batch.scores.append(ScoreRow(score, subject, subject.time))


def measure_cpu_ms(query):
    times = []
    for _ in range(3):
        before = time.process_time()
        with suppress(NotFound):
            query()
        times.append(time.process_time() - before)
    return 1000 * min(times)


def measure_queries(history, score):
    filters = {
        "none": Filter(),
        "24 hours": parse_filter(since="24h"),
        "metric, 7 days": parse_filter(metric="repetition", since="7d"),
        "old release": Filter(release="1.0.0", environment="staging"),
        "rare tag": Filter(tag="beta"),
        "user": Filter(user="user-7"),
        "thread": Filter(thread="chat-7"),
        "common text": Filter(search="refund"),
        "text in 3%": Filter(search="order 12"),
        "rare text": Filter(search="order 123."),
        "rare words": Filter(search="not on the list"),
        "rare text, 7 days": parse_filter(search="order 123.", since="7d"),
    }
    queries = {
        "report": history.report,
        "series": partial(history.series, bucket=timedelta(hours=6)),
        "compare": partial(history.compare, "1.2.0", "1.3.0"),
        "scores": history.page,
        "failures": partial(history.page, failed=True),
        "agreement": history.agreement,
    }
    print(f"{sum(item.count for item in history.summaries()):,} scores, {history.size():,} bytes")
    print(f"{'ms, by filter':18}" + "".join(f"{name:>11}" for name in queries))
    for name, score_filter in filters.items():
        times = (measure_cpu_ms(partial(query, score_filter)) for query in queries.values())
        print(f"{name:18}" + "".join(f"{ms:11.0f}" for ms in times), flush=True)
    for name, query in {
        "trace by prefix": partial(history.trace, score.trace_id[:12]),
        "trace by span": partial(history.trace, score.span_id),
        "unknown trace": partial(history.trace, "0123456789ab"),
        "thread": partial(history.thread, "chat-7"),
        "values of a filter": partial(history.values, "tag"),
    }.items():
        print(f"{name:18}{measure_cpu_ms(query):11.0f}")


def measure_pages(path, score):
    pages = [
        *("/", "/?since=1h", "/?since=24h", "/?since=7d", "/?collection=Answers"),
        *("/?release=1.0.0", "/?tag=beta", "/?user=user-7"),
        *("/failures", "/failures?metric=repetition&release=1.0.0"),
        *("/failures?search=refund", "/failures?search=order+123."),
        *("/scores", "/scores?search=order+123.", "/scores?user=user-7", "/scores?thread=chat-7"),
        *(f"/trace?id={score.trace_id}", f"/find?id={score.span_id}", "/thread?id=chat-7"),
    ]
    with (
        serve_dashboard(path) as address,
        httpx2.Client(base_url=address, headers=AUTHORIZATION, trust_env=False) as client,
    ):

        def load(page):
            client.get(page, timeout=60, follow_redirects=True).raise_for_status()

        for page in pages:
            print(f"{page:50}{measure_cpu_ms(partial(load, page)):6.0f}", flush=True)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    if not path.exists():
        build_store(path, int(sys.argv[2]) if sys.argv[2:] else 300_000)
    with History(path) as history:
        example = history.page(Filter(thread="chat-7", level="span")).items[0].score
        measure_queries(history, example)
    measure_pages(path, example)
