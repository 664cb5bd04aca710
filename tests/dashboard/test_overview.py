import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from evalr_tracing import Budget, flush, record_feedback
from evalr_tracing.dashboard import charts
from evalr_tracing.dashboard.forecast import build_gauges
from evalr_tracing.queries import BudgetUsage
from tests.support.dashboard import (
    PASSAGE,
    UNSUPPORTED_ANSWER,
    configure_collections,
    record_answer,
)

SCORE_NAME_PATTERN = r"<h3><a [^>]*>(.*?)</a>"


def test_a_metric_shows_its_rate_interval_and_count(populated_client):
    traffic = populated_client.traffic
    judged, failed = (
        len(traffic.traces) - len(traffic.without_passages),
        len(traffic.unfaithful_traces),
    )
    card = re.search(r"faithfulness Answers (\S+)% (\S+)% to (\S+)%", populated_client.text("/"))
    rate, low, high = map(float, card.groups())
    assert rate == round(100 - 100 * failed / judged, 1)
    assert low < rate < high
    assert f"{judged} scores · {failed} failed" in populated_client.text("/")


@pytest.mark.parametrize("period", [{}, {"since": "100h", "until": "30h"}])
def test_each_chart_bucket_links_to_its_failures(populated_client, period):
    score_filter = {"metric": "faithfulness", **period}
    (failed,) = populated_client.find_all(r"· (\d+) failed", "/", **score_filter)
    buckets = populated_client.find_all(r'<a tabindex="-1" href="(.*?)"', "/", **score_filter)
    assert len(buckets) > 5
    assert sum(
        len(populated_client.find_all(SCORE_NAME_PATTERN, bucket)) for bucket in buckets
    ) == int(failed)


def test_large_score_counts_use_hourly_buckets(client, monkeypatch):
    configure_collections()
    record_answer(PASSAGE)
    assert flush(30)
    assert "A point for every minute" in client.text("/")
    monkeypatch.setattr(charts, "_MAX_RAW_SCORES", 0)
    assert "A point for every hour" in client.text("/")


def test_the_latest_release_is_compared_with_the_one_before(populated_client):
    text = populated_client.text("/")
    assert "Release 1.5.0 is worse than 1.4.0 on faithfulness" in text
    assert "faithfulness Answers Worse p < 0.001" in text
    assert "pii_leakage Answers No change" in text


def test_any_two_releases_can_be_compared(populated_client):
    text = populated_client.text("/", old="1.5.0", new="1.4.0")
    assert "faithfulness Answers Better" in text
    assert "is worse than" not in text


def test_small_sample_decrease_is_not_significant(client):
    for release, replies in (
        ("old", [PASSAGE] * 3),
        ("new", [PASSAGE, PASSAGE, UNSUPPORTED_ANSWER]),
    ):
        configure_collections(release=release)
        for reply in replies:
            record_answer(reply)
        assert flush(30)
    text = client.text("/")
    assert "May be noise p = 1.000 -33.3 pts" in text
    assert "is worse than" not in text


@pytest.mark.parametrize(
    ("score_filter", "count"),
    [
        ({"collection": "Conversations"}, 84),
        ({"collection": "Conversations", "release": "1.4.0"}, 42),
        ({"metric": "pii_leakage", "tag": "web", "environment": "production"}, 42),
        ({"metric": "repetition", "since": "22h"}, 6),
        ({"until": "2001-01-01"}, 0),
    ],
)
def test_filters_narrow_the_overview(populated_client, score_filter, count):
    assert f"of {count} scores" in populated_client.text("/", **score_filter)


def test_evaluation_failures_are_shown_with_reasons(populated_client):
    text = populated_client.text("/")
    assert f"Not judged {len(populated_client.traffic.without_passages)} errors" in text
    assert "faithfulness needs retrieval_context" in text


def test_exhausted_budget_is_shown(client):
    configure_collections(budget=Budget(max_evaluations=2, period=timedelta(days=3650)))
    for _ in range(3):
        record_answer(PASSAGE)
    assert flush(30)
    text = client.text("/")
    assert "2 of 2 evaluations Exhausted" in text
    assert "1 skipped" in text


def test_forecast_is_a_linear_projection():
    start = datetime(2026, 3, 1, tzinfo=UTC)
    usage = BudgetUsage("application", start, timedelta(days=1), 1000, 5.0, 100, 2.5, 0)
    cost, evaluations = build_gauges(usage, start + timedelta(hours=6))
    assert (cost.projected, cost.exhausted_at) == (10, start + timedelta(hours=12))
    assert (evaluations.projected, evaluations.exhausted_at) == (400, None)
    assert [gauge.projected for gauge in build_gauges(usage, start + timedelta(minutes=9))] == [
        None,
        None,
    ]


def test_the_backlog_shows_before_there_is_a_score(client):
    configure_collections(record_only=True)
    record_answer(PASSAGE)
    record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)
    assert "collection:Answers 2 0" in client.text("/")


def test_feedback_shows_its_mean_and_cannot_be_reviewed(client):
    configure_collections()
    for stars in (2, 5):
        record_feedback("stars", stars, trace_id=record_answer(PASSAGE))
    assert flush(30)
    assert "stars 3.50 mean" in client.text("/")
    assert "Agree" not in client.text("/scores", metric="stars")


def test_empty_store_shows_a_working_example(client, python):
    (program,) = client.find_all(r"<pre>(.*?)</pre>", "/")
    assert "No scores yet" in client.text("/failures")
    assert not Path(".evalr").exists()
    python(program)
    assert client.highlights("/failures") == ["Refunds take two working days."]
