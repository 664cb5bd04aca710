"""On real PostgreSQL and Redis: python -m benchmarks.fleet [failures | scaling | cost]"""

import statistics
import sys
import tempfile
import time
from collections import Counter

from tests.support.app import wait_until
from tests.support.fleet import Fleet, run_with_failures
from tests.support.model_server import ModelServer, start_server_process
from tests.support.servers import Postgres, Redis

TIMED_PROGRAM = """
import time
import fleet_settings
from evalr_tracing import flush
from tests.support.app import build_test_case
from evalr_tracing import observe, update_current_span
traced = observe(lambda: update_current_span(test_case=build_test_case()), metric_collection="One")
traced(); flush()
cpu_seconds = 0
for _ in range(20):
    start = time.thread_time()
    for _ in range(200):
        traced()
    cpu_seconds += time.thread_time() - start
    flush()
open("cost", "w").write(str(cpu_seconds / 4000 * 1e6))
"""


def measure_failures(postgres, redis, directory, cases=10_000, max_evaluations=9000):
    with (
        ModelServer(delay=0.02) as judge,
        Fleet(directory, postgres.new_database(), redis.url, judge.url, max_evaluations) as fleet,
    ):
        scores, failures = run_with_failures(fleet, postgres, redis, cases)
    outcomes = Counter(row["subject_key"] for row in scores + failures)
    print(
        f"{cases:,} cases: {len(outcomes):,} with an outcome, {outcomes.total() - len(outcomes)} "
        f"with two; {len(scores):,} scores, {dict(Counter(row['status'] for row in failures))}; "
        f"{len(judge.requests):,} judge requests under a limit of {max_evaluations:,}"
    )


def measure_throughput(worker_count, postgres, redis, directory):
    redis.stop()
    redis.start()
    with (
        start_server_process("--delay", 0.5) as url,
        Fleet(directory, postgres.new_database(), redis.url, url) as fleet,
    ):
        for _ in range(worker_count):
            fleet.start_worker()
        fleet.start_application(2000).wait()
        wait_until(lambda: fleet.count_rows("scores") > 100 * worker_count, 120)
        before, start = fleet.count_rows("scores"), time.perf_counter()
        time.sleep(20)
        return (fleet.count_rows("scores") - before) / (time.perf_counter() - start)


def measure_scaling(postgres, redis, directory):
    one, two = (
        measure_throughput(worker_count, postgres, redis, directory) for worker_count in (1, 2)
    )
    print(f"500 ms judge: one worker {one:.1f} a second, two {two:.1f}: {two / one:.2f} times")


def measure_cost(postgres, redis, directory):
    costs = {"SQLite": [], "PostgreSQL and Celery": []}
    for _ in range(5):
        for name, samples in costs.items():
            store, broker = (
                (f"{directory}/cost.db", "")
                if name == "SQLite"
                else (postgres.new_database(), redis.url)
            )
            with Fleet(directory, store, broker, "http://127.0.0.1:9/v1") as fleet:
                fleet.env["EVALR_RECORD_ONLY"] = "true"
                assert fleet.start("-c", TIMED_PROGRAM).wait() == 0
                samples.append(float((fleet.directory / "cost").read_text()))
    for name, samples in costs.items():
        print(f"{name}: {statistics.median(samples):.1f} µs on the application's thread")


BENCHMARKS = {"failures": measure_failures, "scaling": measure_scaling, "cost": measure_cost}

if __name__ == "__main__":
    with Postgres() as postgres, Redis() as redis:
        for name in sys.argv[1:] or BENCHMARKS:
            with tempfile.TemporaryDirectory() as directory:
                BENCHMARKS[name](postgres, redis, directory)
