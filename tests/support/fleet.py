"""Applications and Celery workers as real processes, sharing PostgreSQL and Redis."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psycopg

from tests.support.app import StoreNotReady, read_table_rows, wait_until

ROOT = Path(__file__).parents[2]
SETTINGS = """
import os
from datetime import timedelta
from evalr_tracing import Budget, MetricCollection, configure
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Toxicity
from tests.support.app import turn_count

configure(
    collections=[
        MetricCollection("One", [Toxicity()]),
        MetricCollection("Chat", [turn_count], after_idle=1),
    ],
    judge=ChatJudge("vllm/model", base_url=os.environ["JUDGE_URL"], price=(1, 1)),
    budget=Budget(
        max_evaluations=int(os.environ["MAX_EVALUATIONS"]), period=timedelta(days=36_500)
    ),
)
"""
APPLICATION = """
import sys, time
import fleet_settings
from evalr_tracing import flush
from tests.support.app import record_test_trace
for number in range(int(sys.argv[1])):
    record_test_trace("One", f"Hello, number {number}.")
    time.sleep(float(sys.argv[2]))
assert flush(120)
"""


class Fleet:
    def __init__(self, directory, store, broker, judge_url, max_evaluations=10**9):
        self.directory, self.store, self.processes = Path(directory), store, []
        (self.directory / "fleet_settings.py").write_text(SETTINGS)
        self.env = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(directory)]),
            "EVALR_STORE": store,
            "EVALR_BROKER": broker,
            "JUDGE_URL": judge_url,
            "MAX_EVALUATIONS": str(max_evaluations),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()

    def start(self, *arguments):
        with (self.directory / "fleet.log").open("a") as log:
            command = [sys.executable, *map(str, arguments)]
            self.processes.append(
                subprocess.Popen(command, cwd=self.directory, env=self.env, stdout=log, stderr=log)
            )
        return self.processes[-1]

    def start_worker(self):
        return self.start("-m", "evalr_tracing", "worker", "fleet_settings")

    def start_application(self, cases, interval=0):
        return self.start("-c", APPLICATION, cases, interval)

    def read_rows(self, table):
        return read_table_rows(table, self.store)

    def count_rows(self, table):
        try:
            with psycopg.connect(self.store) as db:
                return db.execute(f"SELECT count(*) FROM evalr_{table}").fetchone()[0]
        except psycopg.Error as error:
            raise StoreNotReady from error

    @property
    def log(self):
        return (self.directory / "fleet.log").read_text()


def run_with_failures(fleet, postgres, redis, cases):
    """Run three applications and two workers, kill a worker, and restart each server."""
    killed_worker, _ = fleet.start_worker(), fleet.start_worker()
    case_counts = [cases // 3, cases // 3, cases - 2 * (cases // 3)]
    applications = [fleet.start_application(count, interval=0.01) for count in case_counts]
    wait_until(lambda: fleet.count_rows("scores") > cases // 20, 120)
    killed_worker.kill()
    killed_worker.wait()
    fleet.start_worker()
    for server in (redis, postgres):
        server.stop()
        time.sleep(2)  # the duration of the outage
        server.start()
    assert [application.wait(600) for application in applications] == [0, 0, 0], fleet.log
    wait_until(lambda: fleet.count_rows("work") == 0, 60 + cases / 20)
    assert "The application is not affected" not in fleet.log, fleet.log
    return fleet.read_rows("scores"), fleet.read_rows("misses")
