"""The worker's throughput, its memory in a judge outage, and its effect on the application.

python -m benchmarks.engine [throughput | outage | storing_delay | slow_judge] [--store URL]
"""

import argparse
import asyncio
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from contextlib import suppress

import evalr_tracing as evalr
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Toxicity
from tests.support.app import StoreNotReady, is_polite, read_table_rows
from tests.support.model_server import ModelServer, Reply, start_server_process

PASSAGE = "Refunds go back to the method that made the payment, within five working days. " * 10


@evalr.observe(metric_collection="One")
def answer_question(number):
    reply = f"Your refund number {number} is on its way."
    passages = [f"{number}.{index} {PASSAGE}" for index in range(4)]
    evalr.update_current_span(input="Where is my refund?", output=reply, retrieval_context=passages)
    return reply


def warm_up(count=1, timeout=30):
    for number in range(count):
        answer_question(number)
    evalr.flush(timeout)
    return evalr.stats().scored


def measure_throughput(budget=None, count=20_000):
    evalr.configure(collections=[evalr.MetricCollection("One", [is_polite])], budget=budget)
    before = warm_up()
    start, cpu = time.perf_counter(), time.process_time()
    for number in range(count):
        answer_question(number)
    assert evalr.flush(600)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    stats = evalr.stats()
    print(
        f"{'under a' if budget else 'no'} budget: {(stats.scored - before) / seconds:,.0f} "
        f"judged traces a second, {cpu / count * 1e6:.0f} µs of CPU each, {stats.dropped} dropped"
    )


def measure_throughput_with_budget():
    measure_throughput(evalr.Budget(max_evaluations=10**9, max_cost=100))


def measure_outage(count=100_000):
    with ModelServer(respond=lambda request: Reply(503)) as server:
        judge = ChatJudge("vllm/model", base_url=server.url, price=(1, 1))
        evalr.configure(
            collections=[evalr.MetricCollection("One", [Toxicity()])], judge=judge, exit_timeout=2
        )
        warm_up(timeout=3)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for number in range(count):
            answer_question(number)
        evalr.flush(3)
        growth_mb = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        stats = evalr.stats()
    print(
        f"judge down for {count:,} cases: peak memory grew {growth_mb:.0f} MB; "
        f"{stats.pending:,} pending, {stats.errors} failed, {stats.dropped} dropped, "
        f"{len(server.requests)} requests"
    )


def measure_storing_delay(seconds=3.0):
    """Measure the delay until each case is stored, while a thread is CPU-bound."""
    evalr.configure(collections=[evalr.MetricCollection("One", [is_polite])])
    context = multiprocessing.get_context("spawn")
    watcher_started, stop_event, delays = context.Event(), context.Event(), context.SimpleQueue()
    context.Process(target=watch_cases, args=(watcher_started, stop_event, delays)).start()
    watcher_started.wait()
    for number in range(int(seconds / 0.02)):
        answer_question(number)
        if number == 50:  # the first text in which the scheduler masks a phone number
            evalr.record_feedback("helpful", False, thread_id="a", comment="Call +1 415 555 2671")
        busy_until = time.monotonic() + 0.02
        while time.monotonic() < busy_until:
            pass
    assert evalr.flush()
    stop_event.set()
    first, longest = delays.get()
    print(f"beside a busy thread, the first case is stored in {first:.2f} s, any in {longest:.2f}")


def watch_cases(watcher_started, stop_event, delays):
    store, delay_by_time = os.environ["EVALR_STORE"], {}
    store = os.path.join(store, "evalr.db") if os.path.isdir(store) else store
    watcher_started.set()
    while not stop_event.wait(0.02):
        with suppress(StoreNotReady):
            for row in (
                read_table_rows("cases", store) if "://" in store or os.path.exists(store) else ()
            ):
                delay_by_time.setdefault(row["time"], (time.time_ns() - row["time"]) / 1e9)
    delays.put((delay_by_time[min(delay_by_time)], max(delay_by_time.values())))


async def measure_p99_loop_lag(is_finished):
    lags = []
    while not is_finished():
        start = time.perf_counter()
        await asyncio.sleep(0.002)
        lags.append(time.perf_counter() - start - 0.002)
    return statistics.quantiles(lags, n=100)[98] * 1000


def measure_slow_judge(concurrency=64, delay=0.5, count=2560):
    with start_server_process("--delay", str(delay)) as url:
        judge = ChatJudge("vllm/model", base_url=url, price=(1, 1))
        collections = [evalr.MetricCollection("One", [Toxicity()])]
        evalr.configure(collections=collections, judge=judge, max_concurrency=concurrency)
        before = warm_up()
        end = time.monotonic() + 3
        idle = asyncio.run(measure_p99_loop_lag(lambda: time.monotonic() > end))
        start = time.perf_counter()
        for number in range(count):
            answer_question(number)
        busy = asyncio.run(measure_p99_loop_lag(lambda: not evalr.stats().pending))
        rate = (evalr.stats().scored - before) / (time.perf_counter() - start)
    print(
        f"{delay * 1000:.0f} ms judge, {concurrency} at once: {rate:.0f} a second, "
        f"{rate * delay / concurrency:.0%} of the ideal; the application's loop lag at the 99th "
        f"percentile is {busy:.1f} ms, against {idle:.1f} ms idle"
    )


BENCHMARKS = {
    "throughput": [measure_throughput, measure_throughput_with_budget],
    "outage": [measure_outage],
    "storing_delay": [measure_storing_delay],
    "slow_judge": [measure_slow_judge],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--store")
    options = parser.parse_args()
    for benchmark in (benchmark for name in options.names for benchmark in BENCHMARKS[name]):
        with tempfile.TemporaryDirectory() as directory:
            os.environ["EVALR_STORE"] = options.store or directory
            process = multiprocessing.get_context("spawn").Process(target=benchmark)
            process.start()
            process.join()
            assert process.exitcode == 0
