"""Alerts: when they fire, and how their messages are delivered."""

import logging
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import pytest

from benchmarks.alert_delay import count_incidents, simulate_delays
from evalr_tracing import (
    Alert,
    Budget,
    ConversationalTestCase,
    MetricCollection,
    configure,
    evaluate_thread,
    evaluate_trace,
    flush,
    metric,
    observe,
    record_feedback,
    stats,
    update_current_span,
)
from evalr_tracing._model.errors import ConfigError
from evalr_tracing.judges import ChatJudge
from evalr_tracing.metrics import ExactMatch, Faithfulness, Toxicity, TurnFaithfulness
from tests.support.app import (
    is_polite,
    read_failure_reasons,
    read_table_rows,
    record_test_trace,
    record_test_turn,
    wait_until,
)
from tests.support.model_server import ModelServer, Reply
from tests.support.webhook import SECRET, Webhook

pytestmark = pytest.mark.usefixtures("store")

MANNERS = MetricCollection("Manners", [is_polite])


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


def configure_alert(notify, name="is_polite", min_pass_rate=0.9, **settings):
    alert = Alert(name, min_pass_rate=min_pass_rate, notify=notify)
    configure(**{"collections": [MANNERS], "alerts": [alert], **settings})


def record_traces(count, output="Hello."):
    for _ in range(count):
        record_test_trace("Manners", output)
    assert flush()


def test_fall_from_90_to_70_percent_is_detected_within_a_median_of_50_cases():
    assert median(simulate_delays(0.9, 0.7, 500, random.Random(1))) <= 50


def test_steady_90_percent_gives_at_most_one_false_alarm_in_10000_cases():
    assert count_incidents(0.9, 0.9, 500_000, random.Random(1)) <= 50


def test_incident_sends_one_message_and_recovery_another(sink):
    messages = []
    configure_alert(messages.append, sinks=[sink])
    record_traces(30)
    record_traces(3, "rude")
    assert messages == []
    record_traces(40, "rude")
    (message,) = messages
    assert (message.name, message.firing, message.pass_rate, message.count) == (
        "is_polite",
        True,
        0,
        8,
    )
    assert len(message.examples) == 5
    assert set(message.examples) <= {score.trace_id for score in sink if not score.passed}
    assert "0% of the last 8 passed. The minimum is 90%." in str(message)
    assert message.examples[0] in str(message)
    record_traces(80)
    assert [(m.firing, m.pass_rate) for m in messages] == [(True, 0), (False, 1)]


def test_min_pass_rate_of_one_fires_on_the_first_failure():
    messages = []

    async def notify(message):
        messages.append(message)

    configure_alert(notify, min_pass_rate=1)
    record_traces(5)
    record_traces(1, "rude")
    assert [(message.count, len(message.examples)) for message in messages] == [(1, 1)]


def test_rejudging_a_subject_adds_no_failure(sink):
    messages = []
    configure_alert(messages.append, sinks=[sink])
    record_traces(1, "rude")
    for _ in range(10):
        assert evaluate_trace(sink[0].trace_id, "Manners").result(10).scores
    assert flush()
    assert messages == []


def test_conversation_that_starts_failing_counts_once():
    @metric
    def stays_polite(case: ConversationalTestCase):
        return all("rude" not in turn.content for turn in case.turns)

    def record_and_evaluate_turn(thread, reply):
        record_test_turn(thread, reply=reply)
        evaluate_thread(thread, "Chat")

    messages = []
    configure_alert(
        messages.append, "stays_polite", collections=[MetricCollection("Chat", [stays_polite])]
    )
    for _ in range(10):
        record_and_evaluate_turn("one", "rude")
    assert flush()
    assert messages == []
    for reply in ("Hello.", "rude"):
        for number in range(10):
            record_and_evaluate_turn(f"thread {number}", reply)
        assert flush()
    assert [message.examples[0][:6] for message in messages] == ["thread"]


def test_each_environment_has_its_own_detector():
    messages = []
    for environment, failures in (("staging", 5), ("production", 5), ("staging", 5)):
        assert messages == []
        configure_alert(messages.append, environment=environment)
        record_traces(failures, "rude")
    assert ["is_polite in staging" in message.text for message in messages] == [True]


def test_feedback_can_fire_an_alert():
    messages = []
    configure_alert(messages.append, "helpful")
    for number in range(10):
        record_feedback("helpful", False, thread_id=number)
    assert flush()
    assert [message.firing for message in messages] == [True]


def test_alert_from_config_file_posts_escaped_text(webhook, caplog):
    caplog.set_level(logging.DEBUG)
    Path("evalr.toml").write_text(
        f'[[alerts]]\nscore_name = "helpful"\nmin_pass_rate = 1\nnotify = "{webhook.url}"\n'
    )
    configure()
    record_feedback("helpful", False, thread_id="<!channel> & @everyone")
    assert flush()
    (text,) = webhook.texts
    assert text.endswith("&lt;!channel&gt; &amp; @\u200beveryone")
    assert SECRET not in caplog.text + str(read_table_rows("alerts"))


def test_failed_message_is_retried_in_order(webhook, log):
    webhook.script.extend([500, 429])
    configure_alert(webhook.url)
    record_traces(10, "rude")
    record_traces(60)
    wait_until(lambda: len(webhook.texts) == 2)
    assert ["has fallen" in text for text in webhook.texts] == [True, False]
    assert any("will be retried. Cause: HTTP 429" in warning for warning in log.warnings)
    assert SECRET not in str(log.warnings)


def test_permanent_http_error_is_logged_and_not_retried(webhook, log):
    webhook.script.append(404)
    configure_alert(webhook.url)
    record_traces(10, "rude")
    assert webhook.requests == 1
    assert any("is discarded. Cause: HTTP 404" in warning for warning in log.warnings)
    record_traces(60)
    assert ["has recovered" in text for text in webhook.texts] == [True]


def test_notify_function_error_is_logged_without_its_url(log):
    def notify(message):
        raise OSError(f"cannot reach https://hooks.example.com/{SECRET}")

    configure_alert(notify)
    record_traces(10, "rude")
    assert any("OSError: cannot reach [URL]" in warning for warning in log.warnings)
    assert SECRET not in str(log.warnings)


def test_processes_share_the_detector_and_send_one_message(webhook, python):
    """No process sees enough failures to fire alone. One is forked, and none calls flush."""
    program = """
        import multiprocessing, sys
        from evalr_tracing import Alert, MetricCollection, configure
        from tests.support.app import record_test_trace, is_polite

        def record_traces():
            for _ in range(6):
                record_test_trace("Manners", "rude")

        configure(
            collections=[MetricCollection("Manners", [is_polite])],
            alerts=[Alert("is_polite", notify=sys.argv[1])],
        )
        record_traces()
        child = multiprocessing.get_context("fork").Process(target=record_traces)
        child.start()
        child.join()
    """
    for process in [python.start(program, webhook.url) for _ in range(2)]:
        python.finish(process)
    assert len(read_table_rows("scores")) == 24
    assert len(webhook.texts) == 1


def test_exhausted_budget_fires_once_for_each_period():
    messages, now = [], [datetime(2026, 1, 1, tzinfo=UTC)]
    configure_alert(
        messages.append, "budget_spent", budget=Budget(max_evaluations=3, clock=lambda: now[0])
    )
    record_traces(3)
    assert messages == []
    record_traces(5)
    record_traces(5)
    assert ["max_evaluations=3" in message.text for message in messages] == [True]
    now[0] += timedelta(days=1)
    record_traces(1)
    record_traces(5)
    assert [message.firing for message in messages] == [True, False, True]


def test_judge_failing_fires_although_other_metrics_score():
    messages = []
    with ModelServer(respond=lambda request: Reply(content="Looks valid_name to me.")) as server:
        judge = ChatJudge("vllm/model", base_url=server.url)
        collection = MetricCollection("Manners", [is_polite, Toxicity()], judge=judge)
        configure_alert(messages.append, "judge_failing", collections=[collection])
        record_traces(12)
        assert ["Judging of Manners keeps failing" in message.text for message in messages] == [
            True
        ]
        server.respond = None
        record_traces(55)
    assert [message.firing for message in messages] == [True, False]


def test_judge_failing_fires_during_an_outage():
    messages = []
    unavailable_reply = Reply(503, headers={"retry-after": "6"})
    with ModelServer(respond=lambda request: unavailable_reply) as server:
        judge = ChatJudge("vllm/model", base_url=server.url)
        collection = MetricCollection("Manners", [Toxicity()], judge=judge)
        configure_alert(messages.append, "judge_failing", collections=[collection])
        for _ in range(12):
            record_test_trace("Manners")
        wait_until(lambda: messages)
    assert "had to wait" in messages[0].text


def test_application_errors_do_not_fire_judge_failing():
    messages = []
    chat = MetricCollection("Chat", [TurnFaithfulness()])
    exact = MetricCollection("Exact", [ExactMatch()])
    configure_alert(
        messages.append, "judge_failing", min_pass_rate=1, collections=[MANNERS, chat, exact]
    )
    invalid_calls = [
        lambda: record_test_trace("Unknown"),
        lambda: record_test_trace("Chat"),
        lambda: record_test_trace("Exact"),
        lambda: record_test_trace("Exact", "", expected_output=""),
        observe(lambda: None, metric_collection="Manners"),
        observe(lambda: update_current_span(test_case=3), metric_collection="Manners"),
        lambda: evaluate_thread("silent", "Chat"),
        lambda: evaluate_thread("single", "Manners"),
        lambda: (record_test_turn("without passages"), evaluate_thread("without passages", "Chat")),
        lambda: evaluate_trace("nonsense", "Manners"),
    ]
    for invalid_call in invalid_calls:
        before = stats().errors
        invalid_call()
        assert flush()
        assert (stats().errors, messages) == (before + 1, []), read_failure_reasons()[-1]


@pytest.mark.parametrize(
    "error_message",
    ["collection 'docs' is gone", "a bad test case", "The budget 'application' is exhausted"],
)
def test_metric_error_fires_judge_failing_regardless_of_its_message(error_message):
    @metric
    def broken(case):
        raise RuntimeError(error_message)

    messages = []
    alerts = [Alert(name, notify=messages.append) for name in ("judge_failing", "budget_spent")]
    configure(collections=[MetricCollection("Manners", [broken])], alerts=alerts)
    record_traces(12)
    assert [message.name for message in messages] == ["judge_failing"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        (Faithfulness(), {}, "name of a score"),
        ("a", {"min_pass_rate": 90}, "at most 1"),
        ("a", {"min_pass_rate": 0}, "above 0"),
        ("a", {"min_pass_rate": float("nan")}, "min_pass_rate"),
        ("a", {"notify": f"hooks.example.com/{SECRET}"}, "webhook URL"),
        ("a", {"notify": lambda: None}, "one argument"),
        ("a", {"notify": None}, "notify"),
    ],
)
def test_invalid_setting_raises_without_exposing_the_url(name, options, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        Alert(name, **{"notify": print, **options})
    assert SECRET not in str(raised.value) + repr(Alert("a", notify=f"https://a.test/{SECRET}"))


@pytest.mark.parametrize(
    ("name", "fix"), [("Is_polte", "Did you mean 'is_polite'"), ("toxicity", r"Add Toxicity\(\)")]
)
def test_score_name_that_no_collection_produces_is_rejected(name, fix):
    configure(
        alerts=[Alert(valid_name, notify=print) for valid_name in ("helpful", "is_polite.a")],
        collections=[MANNERS],
    )
    with pytest.raises(ConfigError, match=fix):
        configure(alerts=[Alert(name, notify=print)], collections=[MANNERS])
