"""Application processes that are killed at random, with a judge and a sink that fail at random."""

import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from tests.support.app import read_table_rows, wait_until
from tests.support.model_server import start_server_process

ROOT = Path(__file__).parents[2]
APPLICATION = """
import os, random, sys, time
from evalr_tracing import MetricCollection, configure, flush, stats
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Toxicity
from tests.support.app import record_test_trace, is_polite

url, seed, cases = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rng = random.Random(seed)

class Sink:
    def record(self, scores):
        if rng.random() < 0.2:
            raise ConnectionError
        with open(f"sink-{seed}.txt", "a") as file:
            file.write("".join(f"{score.id}\\n" for score in scores))

judge = ChatJudge("vllm/model", base_url=url, price=(1, 1), timeout=1)
collections = [MetricCollection("One", [Toxicity(), is_polite])]
configure(collections=collections, judge=judge, sinks=[Sink()], max_concurrency=64)
for number in range(cases):
    record_test_trace("One", f"Hello, number {number}.")
    time.sleep(0.001)
print("submitted", flush=True)
assert flush(3000)
counts = stats()
assert counts.dropped == 0
assert counts.scored + counts.errors + counts.transferred + counts.pending == counts.submitted
"""


def run_chaos(directory, *, cases, cases_per_process, seed):
    """Run two processes at a time, and kill most at a random time after their last case."""
    directory, rng = Path(directory), random.Random(seed)
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "EVALR_STORE": str(directory / "chaos.db"),
    }
    processes, kill_count = [], 0

    def start_application(count):
        command = [sys.executable, "-c", APPLICATION, url, str(seed + len(processes)), str(count)]
        pipe = subprocess.PIPE
        processes.append(
            subprocess.Popen(command, cwd=directory, env=environment, stdout=pipe, stderr=log)
        )
        return processes[-1]

    def is_half_stored():
        """On a slow machine, an earlier kill would leave too few stored cases to verify."""
        with closing(sqlite3.connect(directory / "chaos.db")) as db, suppress(sqlite3.Error):
            [(stored,)] = db.execute("SELECT count(*) FROM evalr_cases")
            return stored >= len(processes) * cases_per_process / 2

    with (
        start_server_process("--chaos", 0.05, "--seed", seed) as url,
        (directory / "log").open("w") as log,
    ):
        try:
            for _ in range(cases // cases_per_process // 2):
                for process in [
                    start_application(cases_per_process),
                    start_application(cases_per_process),
                ]:
                    assert process.stdout.readline(), (directory / "log").read_text()
                    wait_until(is_half_stored)
                    time.sleep(rng.uniform(0, 1.5))
                    if rng.random() < 0.8:
                        process.kill()
                        kill_count += 1
                        process.wait()
            assert all(process.wait() in (0, -9) for process in processes)
            assert start_application(0).wait() == 0
        finally:
            for process in processes:
                process.kill()
                process.communicate()
    return verify_outcomes(directory, environment["EVALR_STORE"]) | {"kills": kill_count}


def verify_outcomes(directory, store):
    assert "Traceback" not in (log := (directory / "log").read_text()), log
    assert "The application is not affected" not in log, log
    stored, scores, failures = (
        read_table_rows(table, store) for table in ("cases", "scores", "misses")
    )
    score_ids = {row["id"] for row in scores}
    unscored = [row for row in failures if row["id"] not in score_ids]
    outcomes = Counter((row["subject_key"], row["name"]) for row in scores + unscored)
    expected = {
        (row["subject_key"], name): 1 for row in stored for name in ("toxicity", "is_polite")
    }
    assert outcomes == expected
    assert read_table_rows("work", store) == []
    delivered_ids = {id for path in directory.glob("sink-*.txt") for id in path.read_text().split()}
    assert score_ids <= delivered_ids
    return {"stored": len(stored), "scores": len(scores), "failures": len(unscored)}
