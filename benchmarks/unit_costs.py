"""The cost of one turn on PostgreSQL, for docs/deployment.md: python -m benchmarks.unit_costs"""

import random
import string
import time
from pathlib import Path

import psycopg

import evalr_tracing as evalr
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Faithfulness
from tests.support.model_server import start_server_process
from tests.support.servers import Postgres

TURN_COUNT = 2000
MODES = {"unsampled": {"sample_rate": 0}, "recorded": {"record_only": True}, "judged": {}}
REPORT = "{:.0f} µs in the caller, {:.0f} µs in the worker, {:.0f} µs in the server, {:.0f} bytes"


def generate_text(rng, word_count):
    """Random letters, so that the database's compression does not understate the size."""
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(word_count))


@evalr.observe(metric_collection="One")
def record_turn(thread_id, question, reply, passages):
    evalr.update_current_span(input=question, output=reply, retrieval_context=passages)
    evalr.update_current_trace(thread_id=thread_id, input=question, output=reply)


def read_server_usage(store):
    """Return the CPU seconds of each server process, and the database's size in bytes."""
    with psycopg.connect(store) as db:
        backends = db.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
        cpu = {pid: Path(f"/proc/{pid}/schedstat").read_text().split()[0] for (pid,) in backends}
        (size,) = db.execute("SELECT pg_database_size(current_database())").fetchone()
    return {pid: int(nanoseconds) / 1e9 for pid, nanoseconds in cpu.items()}, size


def measure_costs(store, judge_url, **settings):
    rng = random.Random(0)
    turns = [
        (
            f"t{n // 5}",
            generate_text(rng, 15),
            generate_text(rng, 60),
            [generate_text(rng, 130) for _ in range(4)],
        )
        for n in range(TURN_COUNT + 1)
    ]
    evalr.configure(
        collections=[evalr.MetricCollection("One", [Faithfulness()])],
        judge=ChatJudge("vllm/model", base_url=judge_url, price=(1, 1)),
        budget=evalr.Budget(max_cost=1000),
        store=store,
        max_concurrency=64,
        **settings,
    )
    record_turn(*turns.pop())
    assert evalr.flush()
    cpu_before, size_before = read_server_usage(store)
    process, thread = time.process_time(), time.thread_time()
    for number, arguments in enumerate(turns, 1):
        record_turn(*arguments)
        if number % 100 == 0:
            time.sleep(0.1)
    assert evalr.flush(300)
    assert evalr.stats().errors == 0
    thread = time.thread_time() - thread
    background = time.process_time() - process - thread
    cpu, size = read_server_usage(store)
    server = sum(seconds - cpu_before.get(pid, 0) for pid, seconds in cpu.items())
    return [
        *(seconds / TURN_COUNT * 1e6 for seconds in (thread, background, server)),
        (size - size_before) / TURN_COUNT,
    ]


if __name__ == "__main__":
    with Postgres() as postgres, start_server_process("--delay", 0.05) as url:
        for mode, settings in MODES.items():
            costs = measure_costs(postgres.new_database(), url, **settings)
            print(mode, REPORT.format(*costs))
        evalr.configure(enabled=False)
