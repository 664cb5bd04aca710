"""Settings from code, the environment and evalr.toml, and the errors for invalid ones."""

import inspect
import re
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

import evalr_tracing
from evalr_tracing import Budget, MetricCollection, configure, flush, metric, stats
from evalr_tracing._model.errors import RECOMMENDED_JUDGE
from evalr_tracing._runtime.settings import Settings
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import AnswerRelevancy, Faithfulness, Repetition
from evalr_tracing.testing import ScriptedJudge, capture_scores
from tests.support.app import is_polite, read_table_rows, record_test_trace
from tests.support.external_spans import chat
from tests.support.langfuse_server import LangfuseServer
from tests.support.model_server import ModelServer
from tests.support.otlp_server import OtlpServer

COLLECTION = MetricCollection("One", [is_polite])
TOML = """
release = "file"
environment = "file"

[budget]
max_evaluations = 1
period = "12h"

[collections.Answers]
metrics = ["pii_leakage", { metric = "pattern_match", pattern = "Hello.", name = "greets" }]
"""


class ListSink(list):
    record = list.extend


def test_precedence_is_code_then_environment_then_file(monkeypatch, sink):
    Path("evalr.toml").write_text(TOML)
    monkeypatch.setenv("EVALR_RELEASE", "environment")
    monkeypatch.setenv("EVALR_BUDGET__MAX_EVALUATIONS", "2")
    monkeypatch.setenv("EVALR_SAMPLE_RATE", "0")
    configure(collections=[COLLECTION], sample_rate=1, sinks=[sink])
    for name in ("Answers", "One", "One"):
        record_test_trace(name)
        assert flush()
    assert sorted(score.name for score in sink) == ["greets", "is_polite", "pii_leakage"]
    assert {(score.release, score.environment) for score in sink} == {("environment", "file")}


@pytest.mark.parametrize(
    "content",
    [
        TOML,
        "\ufeff" + TOML.replace("\n", "\r\n"),
        TOML.replace("max_evaluations", "Max-Evaluations").replace("[budget]", "[Budget]"),
        TOML.replace("[collections.Answers]", '[[collections]]\nname = "Answers"'),
        TOML.replace("pii_leakage", "PIILeakage").replace("12h", "12 Hours"),
    ],
)
def test_file_is_read_without_configure_in_any_spelling(content):
    Path("evalr.toml").write_bytes(content.encode())
    record_test_trace("Answers")
    record_test_trace("Answers")
    assert flush()
    assert (stats().scored, stats().skipped) == (2, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_rate": 10}, "sample_rate must be from 0 to 1, such as 0.1 for 10%, not 10."),
        ({"max_concurrency": 0}, "max_concurrency"),
        ({"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ({"judge": "gpt-5"}, '"provider/model"'),
        ({"store": "mysql://host/name"}, "sqlite:///PATH"),
        ({"store": "sqlite://"}, "needs a file"),
        ({"sinks": [print]}, "SimpleNamespace(record=function)"),
        ({"sinks": [ListSink]}, "Pass an instance: ListSink()."),
        ({"sinks": ListSink()}, "it takes a list"),
        ({"sinks": ["langsmith"]}, '"otel", "langfuse" or "phoenix"'),
        ({"max_store_size": "lots"}, "500MB"),
        ({"collections": ["rag"]}, "The built-in ones need no listing."),
        ({"mask": "email"}, "mask"),
        ({"budget": 5}, "Budget(max_cost=5.0)"),
        ({"broker": "localhost"}, "redis://"),
        ({"collections": [COLLECTION, COLLECTION]}, "two are named 'One'"),
        ({"collections": COLLECTION}, "a list of MetricCollection"),
        (
            {"collections": [MetricCollection("A", [AnswerRelevancy()])]},
            "cannot answer answer_relevancy",
        ),
    ],
)
def test_invalid_setting_raises_and_names_the_fix(settings, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        configure(**settings)


def test_max_cost_rejects_a_model_of_unknown_price():
    judge = ChatJudge("ollama/mine", base_url="http://127.0.0.1:9/v1")
    with pytest.raises(ValueError, match="price="):
        configure(judge=judge, budget=Budget(max_cost=1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "sample_rat = 1",
            "Unknown setting 'sample_rat' (from evalr.toml). Did you mean 'sample_rate'?",
        ),
        ("sample_rate = 0,5", "evalr.toml cannot be read"),
        ('[collections.A]\nmetrics = ["faithfullness"]', "Did you mean 'faithfulness'?"),
        ('[collections.A]\nmetric = ["faithfulness"]', "Did you mean 'metrics'?"),
        ("[budget]\nmax_costs = 1", "Did you mean 'max_cost'?"),
        ("[budget]\nmax_cost = 1\njudge = 'local'", "Move it above the first [table]."),
        ("[collections.A]\nmetrics = ['refusal']\nenabled = false", "Move it above the first"),
        ("salt = 'a'\nsample_rate =\xa00.5", r"(at line 2, column 14): 'sample_rate =\xa00.5'"),
        ("judge = \u201clocal\u201d", r"'judge = \u201clocal\u201d'"),
        ("sinks = [\n", "(at end of document): 'sinks = ['"),
        ("retention = 30", "30 could be seconds or days"),
        ("retention = '6M'", "'6M' could be minutes or months"),
        ("[budget]\nmax_cost = 5\nperiod = 1", "period: 1 could be seconds or days"),
        ("[budget]\nmax_cost = 5\nperiod = '1m'", "period: '1m' could be minutes or months"),
    ],
)
def test_invalid_file_raises_and_names_the_cause(text, message):
    Path("evalr.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=re.escape(message)):
        configure()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("EVALR_SAMPLERATE", "0", "Did you mean EVALR_SAMPLE_RATE?"),
        ("EVALR_ENABLE", "false", "Did you mean EVALR_ENABLED?"),
        ("EVALR_BUDGET_MAX_COST", "5", "Did you mean EVALR_BUDGET__MAX_COST?"),
        ("EVALR_MAX_COST", "5", "Did you mean EVALR_BUDGET__MAX_COST?"),
        ("EVALR_BUDGET", "5", "EVALR_BUDGET__MAX_COST"),
        ("EVALR_BUDGET__MAXCOST", "5", "Did you mean 'max_cost'?"),
        ("EVALR_COLLECTIONS", "{'A': {}}", "EVALR_COLLECTIONS must be JSON"),
        ("EVALR_RETENTION", "30", "retention (from EVALR_RETENTION): '30' could be seconds"),
    ],
)
def test_invalid_variable_raises_and_names_the_cause(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=re.escape(message)):
        configure()


def test_unrelated_variable_only_logs_a_warning(monkeypatch, log):
    monkeypatch.setenv("EVALR_STORE_PORT", "5432")
    monkeypatch.setenv("EVALR_DASHBOARD_TOKEN", "a token")
    configure()
    assert [warning.partition(",")[0] for warning in log.warnings] == [
        "EVALR_STORE_PORT is not a setting"
    ]


def test_error_message_masks_a_password():
    with pytest.raises(ValueError, match="broker") as raised:
        configure(broker=["redis://app:hunter2@queue"])
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("value", ["false", "False ", "0", "off\r"])
def test_disabled_runtime_needs_no_extra_and_no_key(monkeypatch, log, tmp_path, value):
    for module in ("psycopg", "celery", "langfuse"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("EVALR_ENABLED", value)
    configure(
        store=f"postgresql:///evalr?host={tmp_path}",
        broker="memory://",
        sinks=["langfuse"],
        judge=RECOMMENDED_JUDGE,
    )
    record_test_trace("safety")
    assert flush(timedelta(seconds=5))
    assert (stats().submitted, log.warnings, list(Path().iterdir())) == (0, [], [])


@pytest.mark.parametrize(
    "invalid_line",
    [b"sample_rate = 0,5", b"# caf\xe9", b"[collections.A", b"judge = 5", b"colour = 1"],
)
def test_invalid_file_does_not_override_enabled_false(invalid_line, log):
    Path("evalr.toml").write_bytes(b"enabled = false\n" + invalid_line)
    record_test_trace("safety")
    assert flush()
    assert not Path(".evalr").exists()
    log.records.clear()


def test_unparseable_file_is_logged_and_disables_recording(log):
    Path("evalr.toml").write_text("sample_rate = 0,5")
    record_test_trace("safety")
    assert flush()
    assert not Path(".evalr").exists()
    assert "nothing is recorded. evalr.toml cannot be read" in log.records.pop().getMessage()


@pytest.mark.parametrize("line", ["record_only = true", "broker = 'memory://'"])
def test_invalid_file_keeps_record_only(line):
    Path("evalr.toml").write_text(f"{line}\n[collections.safety]\nmetrics = [5]")
    record_test_trace("safety")
    assert flush()
    assert (stats().scored, stats().transferred) == (0, 2)


@pytest.mark.parametrize("names", ["otel,Langfuse", '["otel", "langfuse"]'])
def test_sinks_can_be_named_in_the_environment(python, names):
    program = """
        from opentelemetry._logs import set_logger_provider
        from opentelemetry.sdk._logs import LoggerProvider, export

        from evalr_tracing import flush
        from tests.support.app import record_test_trace

        provider = LoggerProvider()
        processor = export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter())
        provider.add_log_record_processor(processor)
        set_logger_provider(provider)
        record_test_trace("safety")
        assert flush()
    """
    with LangfuseServer() as server:
        process = python(
            program,
            EVALR_SINKS=names,
            LANGFUSE_BASE_URL=server.url,
            LANGFUSE_PUBLIC_KEY=server.public_key,
            LANGFUSE_SECRET_KEY=server.secret_key,
        )
    assert sorted(score["name"] for score in server.scores) == ["pii_leakage", "refusal"]
    assert process.stdout.count("gen_ai.evaluation.result") == 2


def test_phoenix_sink_can_be_named_in_the_file(monkeypatch):
    class Phoenix(OtlpServer):
        def answer(self, path, headers, body):
            request_bodies.append(body)
            return 200, {"data": []}, {}

    request_bodies = []
    Path("evalr.toml").write_text('sinks = ["phoenix"]')
    with Phoenix() as server:
        monkeypatch.setenv("PHOENIX_ENDPOINT", server.url)
        configure(tracer_provider=TracerProvider(shutdown_on_exit=False))
        record_test_trace("safety")
        assert flush()
    assert b"pii_leakage" in b"".join(request_bodies)


def test_invalid_file_without_configure_is_recorded_and_keeps_the_store_setting(log):
    Path("evalr.toml").write_text('store = "mine.db"\nsample_rate = 7')
    record_test_trace("safety")
    assert flush()
    assert "sample_rate (from evalr.toml)" in log.warnings[0]
    assert "sample_rate" in read_table_rows("tallies", "mine.db")[0]["reason"]
    assert read_table_rows("scores", "mine.db")


@pytest.mark.parametrize(
    ("metrics", "message"),
    [([Faithfulness(), Repetition()], "two collections"), ([Faithfulness()] * 2, "name=")],
)
def test_invalid_collection_raises(metrics, message):
    with pytest.raises(ValueError, match=message):
        MetricCollection("Invalid", metrics)


def test_submitted_work_finishes_with_the_settings_it_was_submitted_under(sink):
    configure(collections=[COLLECTION], sinks=[sink])
    record_test_trace("One")
    configure(collections=[MetricCollection("One", [metric(lambda case: 0.5, name="other")])])
    record_test_trace("One")
    assert flush()
    assert [score.name for score in sink] == ["is_polite"]
    assert stats().scored == 2


def test_api_key_in_the_environment_does_not_select_a_paid_judge(monkeypatch, sink):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    configure(sinks=[sink])
    record_test_trace("rag", retrieval_context=["Hello."])
    assert flush()
    assert {score.evaluator for score in sink} == {"rules"}


def test_store_traces_false_stores_only_cases_turns_and_scores():
    configure(collections=[COLLECTION], store_traces=False)
    record_test_trace("One")
    assert flush()
    assert (len(read_table_rows("spans")), len(read_table_rows("traces"))) == (0, 0)
    assert (len(read_table_rows("cases")), len(read_table_rows("scores"))) == (1, 1)


def test_capture_scores_uses_the_configured_collections_but_not_the_store_or_sinks(sink):
    collection = MetricCollection("One", [Faithfulness()])
    configure(collections=[collection], sample_rate=0, sinks=[sink])
    with capture_scores(judge=ScriptedJudge(fail_on=["free month"])) as scores:
        record_test_trace("One", "You get a free month.", retrieval_context=["No offers."])
    assert [(score.passed, score.evaluator) for score in scores] == [(False, "scripted")]
    assert sink == []
    assert not Path(".evalr").exists()


def test_capture_scores_overrides_the_sample_rate_and_judge_of_a_collection():
    collection_judge = ScriptedJudge()
    configure(
        collections=[
            MetricCollection("One", [Faithfulness()], sample_rate=0, judge=collection_judge)
        ]
    )
    with capture_scores(judge="rules") as scores:
        record_test_trace("One", retrieval_context=["Hello."])
    assert ([score.evaluator for score in scores], collection_judge.requests) == (["rules"], [])
    record_test_trace("One", retrieval_context=["Hello."])
    assert stats().unsampled == 1


def test_capture_scores_includes_external_spans():
    provider = TracerProvider(shutdown_on_exit=False)
    collection = MetricCollection("Calls", [is_polite], when={"kind": "llm"})
    with capture_scores(collections=[collection], tracer_provider=provider) as scores:
        provider.get_tracer("some.library").start_span("chat", attributes=chat()).end()
    assert [score.name for score in scores] == ["is_polite"]


def test_configure_parameters_match_the_settings():
    assert set(inspect.signature(configure).parameters) == set(Settings.model_fields)


def test_package_import_exposes_the_public_modules_and_names(python):
    python("""
        import evalr_tracing
        assert "observe" in dir(evalr_tracing)
        evalr_tracing.metrics.Faithfulness, evalr_tracing.judges.RuleJudge
        evalr_tracing.online.OnlineEvaluation, evalr_tracing.testing.ScriptedJudge
    """)


def test_import_starts_no_thread_creates_no_file_and_loads_no_heavy_dependency(python):
    program = """
        import os, sys, threading
        from evalr_tracing import *
        import evalr_tracing.judges, evalr_tracing.metrics, evalr_tracing.online
        assert threading.active_count() == 1
        assert not {"sqlalchemy", "httpx", "httpx2", "phonenumbers"} & set(sys.modules)
        assert os.listdir() == [os.path.basename(__file__)]
    """
    python(program)


def test_public_names_are_pinned():
    assert set(evalr_tracing.__all__) - set(evalr_tracing.tracing.__all__) == {
        *("configure", "flush", "stats", "record_feedback", "MetricCollection", "metric"),
        *("Budget", "Alert", "LLMTestCase", "ConversationalTestCase", "Turn", "ToolCall"),
        *("Score", "Verdict", "HandOff", "FunctionEvaluator", "Fallback", "split_bucket"),
        *("EvaluationSpanProcessor", "Evaluator", "InputFormatter", "ScoreSink"),
    }


def test_file_can_set_the_base_url_and_price_of_a_judge():
    with ModelServer() as server:
        Path("evalr.toml").write_text(
            f"budget.max_cost = 1\n[judge]\nmodel = 'ollama/mine'\nbase_url = '{server.url}'\n"
            "price = [1, 2]"
        )
        configure()
        record_test_trace("rag", retrieval_context=["Hello."])
        assert flush()
    assert stats().cost > 0
