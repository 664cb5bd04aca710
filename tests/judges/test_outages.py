"""Cases are scored after an outage of the judge, whichever timeout ended their requests."""

import threading

import pytest

from evalr_tracing import MetricCollection, configure, flush, observe, stats, update_current_span
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import Toxicity
from evalr_tracing.testing import ScriptedJudge
from tests.support.model_server import HANG, ModelServer, Reply

SHORT_RETRY_AFTER = {"retry-after-ms": "1"}


@pytest.fixture(autouse=True)
def shorten_open_interval(monkeypatch):
    for limit in ("_MIN_OPEN_SECONDS", "_MAX_OPEN_SECONDS"):
        monkeypatch.setattr(f"evalr_tracing.judges.remote.circuit_breaker.{limit}", 0.01)


@observe(metric_collection="Safety")
def record_answer(text):
    update_current_span(output=text)


@observe
def record_two_answers():
    """In one trace, so that both reach the judge together."""
    record_answer("One.")
    record_answer("Two.")


class RecoveringJudge(ChatJudge):
    """Answers without HTTP after the first success, so that CPU load cannot cause a timeout."""

    has_recovered = False

    async def answer(self, case, questions):
        if self.has_recovered:
            return await ScriptedJudge().answer(case, questions)
        answers = await super().answer(case, questions)
        self.has_recovered = True
        return answers


def configure_judge(server, sink, *, judge_timeout=50, **settings):
    judge = RecoveringJudge("vllm/a", base_url=server.url, price=(0, 0), timeout=judge_timeout)
    safety = MetricCollection("Safety", [Toxicity()])
    configure(collections=[safety], judge=judge, sinks=[sink], **settings)


@pytest.mark.parametrize(
    ("failure", "failure_count", "settings"),
    [
        (Reply(500, headers=SHORT_RETRY_AFTER), 24, {}),
        (HANG, 8, {"judge_timeout": 0.15}),
        (HANG, 8, {"timeout": 0.15}),
    ],
)
def test_every_case_is_scored_after_the_outage(sink, failure, failure_count, settings):
    """Each of the two cases fails more often than the attempt limit."""
    recovered = threading.Event()

    def respond(_):
        if len(server.requests) <= failure_count:
            return failure
        recovered.set()
        return None

    with ModelServer(respond=respond) as server:
        configure_judge(server, sink, **settings)
        record_two_answers()
        assert flush(90)
    assert recovered.is_set()
    assert (len(sink), stats().errors) == (2, 0)


def test_single_case_that_always_times_out_is_abandoned(sink, log):
    with ModelServer(respond=lambda _: HANG) as server:
        configure_judge(server, sink, timeout=0.15)
        record_answer("One.")
        assert flush(90)
    assert (sink, stats().errors) == ([], 1)
    assert "Abandoned" in log.warnings[-1]
    assert "raise timeout=" in log.warnings[-1]
