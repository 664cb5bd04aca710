import pytest

from evalr_tracing import MetricCollection, configure
from evalr_tracing.metrics import AnswerRelevancy
from evalr_tracing.testing import ScriptedJudge
from tests.support.stored_spans import create_exporting_provider, dump_store


@pytest.fixture
def configure_outputs(log):
    """Configure the app, and return a function that dumps its store, exports, requests and log."""
    provider, exported = create_exporting_provider()
    judge = ScriptedJudge()

    def configure_app(**settings):
        answers = MetricCollection("Answers", [AnswerRelevancy()])
        values = {"tracer_provider": provider, "export_content": True, **settings}
        configure(collections=[answers], judge=judge, **values)
        return lambda: "\n".join(
            [dump_store(), *(s.to_json() for s in exported()), str(judge.requests)]
            + [record.getMessage() for record in log.records]
        )

    return configure_app
