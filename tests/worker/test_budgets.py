"""Budgets are enforced exactly within a process, across processes and after a restart."""

import gc
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from evalr_tracing import Budget, MetricCollection, configure, flush, stats
from evalr_tracing._store.ledger import Usage
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Toxicity
from evalr_tracing.testing import Answer, ScriptedJudge
from tests.support.app import is_polite, read_failure_reasons, read_table_rows, record_test_trace
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.usefixtures("store")

PRICE = (100, 100)


def evaluate_traces(count, collection="One"):
    for _ in range(count):
        record_test_trace(collection)
    assert flush()


class FakeClock:
    now = datetime(2030, 1, 1, tzinfo=UTC)

    def __call__(self):
        return self.now


def test_max_evaluations_is_exact_across_four_workers_and_a_restart(python):
    program = """
        import time
        from evalr_tracing import Budget, MetricCollection, configure, flush, metric
        from tests.support.app import record_test_trace
        @metric
        def slow_metric(case):
            print("ran\\n", end="")
            time.sleep(0.05)
            return True
        collections = [MetricCollection("One", [slow_metric])]
        configure(collections=collections, budget=Budget(max_evaluations=10))
        for _ in range(25):
            record_test_trace("One")
        assert flush(60)
    """
    workers = [python.start(program) for _ in range(4)]
    outputs = [python.finish(worker).stdout for worker in workers] + [python(program).stdout]
    assert "".join(outputs).count("ran") == len(read_table_rows("scores")) == 10
    assert Counter(row["status"] for row in read_table_rows("misses")) == {"skipped": 115}


def test_max_cost_is_mostly_used_and_never_exceeded_across_workers(python):
    program = """
        import sys
        from evalr_tracing import Budget, MetricCollection, configure, flush
        from evalr_tracing.judges import ChatJudge
        from evalr_tracing.metrics import Toxicity
        from tests.support.app import record_test_trace
        judge = ChatJudge("vllm/model", base_url=sys.argv[1], price=(100, 100))
        collections = [MetricCollection("One", [Toxicity()])]
        configure(collections=collections, judge=judge, budget=Budget(max_cost=4))
        for _ in range(50):
            record_test_trace("One")
        assert flush(60)
    """
    with ModelServer(delay=0.01) as server:
        for worker in [python.start(program, server.url) for _ in range(4)]:
            python.finish(worker)
        python(program, server.url)
    assert 0.7 * 4 <= server.cost(PRICE) <= 4
    assert sum(row["spent"] for row in read_table_rows("ledger")) == pytest.approx(
        server.cost(PRICE)
    )


def test_reservation_of_a_killed_process_counts_as_spent(python):
    program = """
        import asyncio, sys
        from evalr_tracing import Budget, MetricCollection, configure, flush, stats
        from evalr_tracing.metrics import Toxicity
        from evalr_tracing.testing import ScriptedJudge
        from tests.support.app import record_test_trace
        class PaidJudge(ScriptedJudge):
            max_cost = 0.6
            async def answer(self, case, questions):
                print("reserved")
                await asyncio.sleep(600)
        collections = [MetricCollection("One", [Toxicity()])]
        configure(collections=collections, judge=PaidJudge(), budget=Budget(max_cost=1))
        if sys.argv[1:]:
            record_test_trace("One")
        print(flush(), stats().skipped)
    """
    first = python.start(program, "traffic")
    assert first.stdout.readline() == "reserved\n"
    first.kill()
    first.communicate()
    assert python(program).stdout == "True 1\n"


def test_free_metrics_run_after_max_cost_is_exhausted(sink):
    with ModelServer() as server:
        judge = ChatJudge("vllm/model", base_url=server.url, price=PRICE)
        collection = MetricCollection("One", [Toxicity(), is_polite])
        configure(collections=[collection], judge=judge, budget=Budget(max_cost=0), sinks=[sink])
        evaluate_traces(3)
    assert server.requests == []
    assert [score.name for score in sink] == ["is_polite"] * 3
    assert stats().skipped == 3
    assert "max_cost=0" in read_failure_reasons()[0]


def test_shared_budget_and_application_budget_both_apply():
    shared = Budget(max_evaluations=3)
    budgets = {"One": shared, "Two": shared, "Own": Budget(max_evaluations=100)}
    collections = [MetricCollection(n, [is_polite], budget=b) for n, b in budgets.items()]
    configure(collections=collections, budget=Budget(max_evaluations=5))
    for name in budgets:
        evaluate_traces(2 if name == "One" else 4, name)
    assert Counter(row["collection"] for row in read_table_rows("scores")) == {
        "One": 2,
        "Two": 1,
        "Own": 2,
    }


def test_usage_resets_at_the_utc_period_boundary():
    clock = FakeClock()
    clock.now += timedelta(hours=23, minutes=59)
    budget = Budget(max_evaluations=2, clock=clock)
    configure(collections=[MetricCollection("One", [is_polite])], budget=budget)
    evaluate_traces(5)
    assert not budget.allows()
    clock.now += timedelta(minutes=1)
    assert budget.allows()
    budget.spend(None)
    evaluate_traces(5)
    assert (stats().scored, budget.evaluations, budget.cost) == (3, 2, 0)


class OneCentJudge(ScriptedJudge):
    max_cost = 0.05

    def __init__(self):
        super().__init__(lambda question: Answer(False, cost=0.01))


@pytest.mark.parametrize("limit", [{"max_evaluations": 240}, {"max_cost": 2.4}])
def test_pacing_evaluates_in_every_hour_under_tenfold_traffic(limit):
    clock, rng = FakeClock(), random.Random(7)
    budget = Budget(**limit, pace=True, clock=clock)
    collections = [MetricCollection("One", [Toxicity()])]
    configure(collections=collections, judge=OneCentJudge(), budget=budget)
    scored_by_hour = Counter()
    for quarter in range(96):
        is_daytime = 32 <= quarter < 72
        before = stats().scored
        evaluate_traces(rng.randint(30, 60) if is_daytime else rng.randint(5, 15))
        scored_by_hour[quarter // 4] += stats().scored - before
        clock.now += timedelta(minutes=15)
    assert min(scored_by_hour[hour] for hour in range(24)) >= 5
    assert 0.9 * 240 <= stats().scored <= 240
    assert any("paced" in reason for reason in read_failure_reasons())


@pytest.mark.parametrize(
    ("max_cost", "cost", "scored", "spent"),
    [(0.5, 0.25, 3, 0.75), (0.5, None, 2, 1), (None, 0.375, 3, 1.125)],
)
def test_custom_judge_is_charged_the_cost_of_its_answers(max_cost, cost, scored, spent):
    judge = ScriptedJudge(lambda question: Answer(False, cost=cost))
    judge.max_cost, budget = max_cost, Budget(max_cost=1, clock=FakeClock())
    configure(collections=[MetricCollection("One", [Toxicity()])], judge=judge, budget=budget)
    evaluate_traces(10)
    assert (stats().scored, stats().skipped, budget.cost) == (scored, 10 - scored, spent)


def test_concurrent_calls_do_not_exceed_the_paced_limit():
    configure(
        collections=[MetricCollection("One", [Toxicity()])],
        judge=OneCentJudge(),
        budget=Budget(max_cost=2.4, pace=True, clock=FakeClock()),
        max_concurrency=64,
    )
    evaluate_traces(100)
    assert stats().scored == 5  # pacing allows 2% of max_cost at the start of a period


def test_expired_periods_are_freed_and_a_longer_period_keeps_its_count():
    clock = FakeClock()
    hourly = Budget(max_evaluations=1, period=timedelta(hours=1), clock=clock)
    daily = Budget(max_evaluations=15, clock=clock)
    configure(collections=[MetricCollection("One", [is_polite], budget=hourly)], budget=daily)
    for _ in range(20):
        evaluate_traces(2)
        clock.now += timedelta(hours=1)
    assert stats().scored == daily.evaluations == 15
    gc.collect()
    assert 0 < sum(type(each) is Usage for each in gc.get_objects()) < 10  # of 21 periods


def test_period_is_not_spent_again_after_the_clock_jumps_ahead_and_back():
    clock = FakeClock()
    budget = Budget(max_evaluations=3, period=timedelta(hours=1), clock=clock)
    configure(collections=[MetricCollection("One", [is_polite])], budget=budget)
    evaluate_traces(2)
    clock.now += timedelta(days=1)
    evaluate_traces(1)
    clock.now -= timedelta(days=1)
    evaluate_traces(5)
    assert (stats().scored, budget.evaluations) == (4, 3)


def test_spend_accumulates_in_one_ledger_row():
    budget = Budget(max_cost=1)
    for cost in (0.25, None, 0.5):
        budget.spend(cost)
    assert (budget.evaluations, budget.cost, len(read_table_rows("ledger"))) == (3, 0.75, 1)


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf")])
def test_negative_or_non_finite_amount_is_rejected(amount):
    with pytest.raises(ValueError, match="0 or more"):
        Budget().spend(amount)
    with pytest.raises(ValueError, match="max_cost"):
        Budget(max_cost=amount)


def test_limit_beyond_the_ledger_column_range_is_rejected():
    with pytest.raises(ValueError, match="For no limit, omit it"):
        Budget(max_evaluations=10**30)


def test_counts_backlog_and_cost_are_opentelemetry_metrics(python):
    program = """
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from evalr_tracing import configure, flush
        from tests.support.app import record_test_trace
        configure(record_only=True)
        record_test_trace("safety")
        flush()
        reader = InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([reader]))
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
            print(metric.name, sum(point.value for point in metric.data.data_points))
    """
    output_lines = set(python(program).stdout.splitlines())
    assert output_lines == {
        "evalr.evaluations 2",
        "evalr.backlog 0",
        "evalr.store.backlog 1",
        "evalr.cost 0.0",
    }
