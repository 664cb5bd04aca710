"""Evaluations as Celery tasks, with real PostgreSQL, Redis and worker processes."""

import base64
import json

import pytest
from redis import Redis

from evalr_tracing import MetricCollection, configure, flush, stats
from evalr_tracing.metrics import Toxicity
from evalr_tracing.testing import ScriptedJudge
from tests.support.app import (
    read_table_rows,
    record_test_trace,
    record_test_turn,
    turn_count,
    wait_until,
)
from tests.support.fleet import Fleet, run_with_failures
from tests.support.model_server import ModelServer

QUEUE = "evalr_tracing"


@pytest.fixture
def judge():
    with ModelServer(delay=0.05) as server:
        yield server


@pytest.fixture
def fleet(tmp_path, store, redis, judge):
    with Fleet(tmp_path, store, redis.url, judge.url, max_evaluations=500) as fleet:
        yield fleet


def configure_application(redis):
    chat = MetricCollection("Chat", [turn_count], after_idle=1)
    configure(
        collections=[MetricCollection("One", [Toxicity()]), chat],
        judge=ScriptedJudge(),
        broker=redis.url,
    )


@pytest.mark.timeout(240)
def test_every_case_has_one_outcome_and_the_budget_is_enforced_during_failures(
    fleet, postgres, redis, judge
):
    scores, failures = run_with_failures(fleet, postgres, redis, cases=600)
    assert len({row["subject_key"] for row in scores + failures}) == len(scores + failures) == 600
    assert 450 <= len(scores) <= len(judge.requests) <= 500


def test_tasks_contain_only_ids_and_a_duplicate_task_is_evaluated_once(fleet, redis, judge):
    configure_application(redis)
    for _ in range(40):
        record_test_trace("One", "Words of the user's own.")
    assert flush()
    assert stats().transferred == 40

    broker = Redis.from_url(redis.url)

    def read_task_bodies():
        return [base64.b64decode(json.loads(task)["body"]) for task in broker.lrange(QUEUE, 0, -1)]

    wait_until(lambda: sum(len(json.loads(body)[0][1]) for body in read_task_bodies()) == 40)
    assert not any(b"Words" in body for body in read_task_bodies())
    judge.delay = 0.5  # long enough for calls to overlap on any machine
    broker.lpush(QUEUE, *broker.lrange(QUEUE, 0, -1))
    fleet.start_worker()
    wait_until(lambda: len(read_table_rows("scores")) == 40 and not broker.llen(QUEUE))
    assert len(judge.requests) == 40
    assert judge.most_at_once > 4


def test_work_waits_in_the_store_while_the_broker_is_down(fleet, redis, log):
    redis.stop()
    configure_application(redis)
    record_test_trace("One")
    assert flush()
    wait_until(lambda: any("broker is unavailable" in warning for warning in log.warnings))
    redis.start()
    fleet.start_worker()
    wait_until(lambda: read_table_rows("scores"))


def test_idle_conversation_from_two_processes_is_evaluated_completely(fleet, redis):
    program = "import fleet_settings, tests.support.app as app; app.record_test_turn('t')"
    assert fleet.start("-c", program).wait(60) == 0
    configure_application(redis)
    record_test_turn("t")
    assert flush()
    fleet.start_worker()
    wait_until(lambda: [row["number"] for row in read_table_rows("scores")] == [0.004])


def test_task_runs_in_an_existing_celery_application(fleet, redis, tmp_path):
    (tmp_path / "tasks.py").write_text(
        "import os, celery, fleet_settings\n"
        "from evalr_tracing.celery import register\n"
        "app = celery.Celery(broker=os.environ['EVALR_BROKER'])\n"
        "register(app)\n"
        "@app.task\n"
        "def reply():\n"
        "    from tests.support.app import record_test_trace\n"
        "    record_test_trace('One')\n"
    )
    fleet.start("-m", "celery", "-A", "tasks", "worker", "--concurrency=2", "--without-mingle")
    fleet.start("-c", "import tasks; [tasks.reply.delay() for _ in range(5)]")
    wait_until(lambda: len(read_table_rows("scores")) == 5, 60)
