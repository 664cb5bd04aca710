"""`History` queries, checked against recorded traffic."""

import random
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import comb
from pathlib import Path
from string import ascii_lowercase

import pytest

from evalr_tracing import (
    Budget,
    LLMTestCase,
    MetricCollection,
    configure,
    current_trace_id,
    flush,
    metric,
    observe,
    record_feedback,
    span,
    split_bucket,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._store import filters, schema, score_queries, search
from evalr_tracing._store.database import Store
from evalr_tracing.queries import Comparison, Filter, History, NotFound, Summary, parse_filter
from tests.support.app import build_test_case, is_polite
from tests.support.history import fill_store

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def history(store):
    with History(store) as history:
        yield history


@pytest.fixture
def traffic(store):
    return fill_store(store, conversations=20)


def execute_write(history, statement):
    with closing(Store(history.location, busy_timeout=10)) as store, store.begin_write() as db:
        db.execute(statement)


@observe(metric_collection="safety")
def record_reply(text, **trace):
    update_current_span(test_case=LLMTestCase(input="Hello", actual_output=text))
    update_current_trace(**trace)
    return current_trace_id()


def index_counts(summaries):
    return {(s.collection, s.metric): (s.count, s.passed, s.failed) for s in summaries}


def count_scores(judged):
    results = {}
    for score in (item.score for item in judged):
        count, passed, failed = results.get(key := (score.collection, score.name), (0, 0, 0))
        results[key] = (
            count + 1,
            passed + (score.passed is True),
            failed + (score.passed is False),
        )
    return results


def test_history_never_creates_the_store_and_detects_its_creation(store, history):
    assert history.summaries() == history.not_judged() == history.spending() == []
    assert history.page().items == history.backlog() == history.values("tag") == []
    with pytest.raises(NotFound, match="There is no store at"):
        history.trace("abc")
    assert list(Path().iterdir()) == []
    configure(store=store)
    record_reply("Hi.")
    flush()
    assert [item.count for item in history.summaries()] == [1, 1]


def test_store_setting_is_used_when_other_settings_are_invalid(monkeypatch):
    monkeypatch.delenv("EVALR_STORE", raising=False)
    Path("evalr.toml").write_text('store = "other.db"\njudge = "openai/x"\ncollections = 3\n')
    with History() as history:
        assert history.location.path == Path("other.db").absolute()


@pytest.fixture(params=["small", "large", "large, with many matches"])
def search_strategy(request, monkeypatch):
    """Force each of the query plans that a search uses, which depend on the store's size."""
    monkeypatch.setattr(filters, "_PREFETCH_MIN_SHARE", 1 if request.param == "small" else 0)
    if request.param != "small":
        monkeypatch.setattr(score_queries, "_RECENT_SCORE_COUNT", 1)
    if "many" in request.param:
        monkeypatch.setattr(search, "_MAX_PREFETCHED_SCORES", 1)


def test_report_and_comparison_match_list_search_results(history, traffic, search_strategy):
    for text in ("shipping", "not supported", "needs retrieval_context", "nowhere"):
        score_filter = Filter(search=text)
        results, report = list(history.judged(score_filter)), history.report(score_filter)
        assert index_counts(report.summaries) == count_scores(results)
        assert all(item in results and item.score.passed is False for item in report.worst)
        assert bool(report.worst) == any(item.score.passed is False for item in results)
        assert report.not_judged == history.not_judged(score_filter)
        newer = [
            item.after
            for item in history.compare("1.4.0", "1.5.0", score_filter)
            if item.after.count
        ]
        assert index_counts(newer) == count_scores(
            item for item in results if item.score.release == "1.5.0"
        )


def test_search_includes_newly_stored_scores(store, history, search_strategy):
    configure(store=store)
    for number in (1, 2):
        record_reply("Unplug it.")
        flush()
        assert [item.count for item in history.summaries(Filter(search="unplug"))] == [number] * 2


@pytest.mark.parametrize("text", ["user", "Assistant", "null", "role", "0."])
def test_search_ignores_json_syntax(store, history, text):
    @observe(metric_collection="rag")
    def turn(thread_id, output):
        update_current_span(input="Hello", output=output, retrieval_context=["A passage."])
        update_current_trace(thread_id=thread_id, input="Hello", output=output)

    configure(store=store)
    for thread_id, output in (("with", f"Ask the {text}."), ("without", "Ask me.")):
        turn(thread_id, output)
        record_feedback("solved", False, thread_id=thread_id)
    flush()
    results = history.scores(Filter(search=text))
    assert {score.session_id for score in results if text not in (score.reason or "")} == {"with"}


@pytest.mark.parametrize("filler", ["", " lorem" * 60, "\nlorem ipsum" * 900], ids=len)
def test_search_matches_the_values_of_the_judged_case_only(store, history, filler, search_strategy):
    def record_case(output, **fields):
        with span("reply", metric_collection="One"):
            update_current_span(test_case=build_test_case(output + filler, **fields))

    configure(store=store, collections=[MetricCollection("One", [is_polite])])
    with span("agent", input="Unjudged." + filler):
        record_case("First\nextra line.\0", metadata={"customer_tier": {"order": 98765}})
        record_case('The "next" caf\u00e9.')
    flush()
    expected_counts = {
        **dict.fromkeys(("  NEXT\t", '"next"', "cafe\u0301", "first\nextra", "8765"), 1),
        **dict.fromkeys(("customer", "unjudged", "\\", ":", "{", "/", "first\nnext"), 0),
        **dict.fromkeys(("  ", "e"), 2),
    }
    for text, count in expected_counts.items():
        assert len(list(history.scores(Filter(search=text)))) == count, text
        assert sum(item.count for item in history.summaries(Filter(search=text))) == count, text


def test_a_single_letter_can_be_searched_for(store, history):
    configure(store=store)
    record_reply("The quick brown fox jumps over a lazy dog.")
    flush()
    assert all(history.summaries(Filter(search=letter)) for letter in ascii_lowercase)


def test_releases_of_the_same_hour_are_in_the_order_of_their_first_scores(store, history):
    for release in ("baseline", "1.9", "1.10"):
        configure(store=store, release=release)
        record_reply("Hi.")
        flush()
    assert history.values("release") == ["1.10", "1.9", "baseline"]


def test_every_filter_selects_the_same_scores_in_sums_series_and_pages(
    history, traffic, search_strategy
):
    all_scores = list(history.judged())
    rng = random.Random(3)
    assert len(all_scores) == 2 * 60 + 2 * 20 - len(traffic.without_passages)
    for _ in range(40):
        example = rng.choice(all_scores)
        since, until = sorted(rng.choice(all_scores).score.timestamp for _ in range(2))
        predicates = {
            "collection": (example.score.collection, lambda j, v: j.score.collection == v),
            "metric": (example.score.name, lambda j, v: j.score.name == v),
            "release": (example.score.release, lambda j, v: j.score.release == v),
            "environment": ("production", lambda j, v: True),
            "level": (example.score.level, lambda j, v: j.score.level == v),
            "tag": ("web", lambda j, v: v in j.tags),
            "user": (example.user_id, lambda j, v: j.user_id == v),
            "thread": (example.score.session_id, lambda j, v: j.score.session_id == v),
            "since": (since, lambda j, v: j.score.timestamp >= v),
            "until": (until, lambda j, v: j.score.timestamp < v),
            "search": (
                rng.choice(["REFUND", "help pages", "a voucher", "within 90", "not supported"]),
                lambda j, v: v.lower() in f"{j.score.reason}{j.case}".lower(),
            ),
        }
        sampled = dict(rng.sample(sorted(predicates.items()), rng.randint(0, 3)))
        score_filter = Filter(**{name: value for name, (value, _) in sampled.items()})
        expected = [
            j
            for j in all_scores
            if all(predicate(j, value) for value, predicate in sampled.values())
        ]
        assert index_counts(history.summaries(score_filter)) == count_scores(expected), score_filter
        bucket = timedelta(minutes=rng.choice([10, 60, 1440]))
        assert sum(item.count for item in history.series(score_filter, bucket)) == len(expected), (
            score_filter
        )
        paged, after = [], None
        while (page := history.page(score_filter, limit=37, after=after)).next:
            paged, after = paged + page.items, page.next
        assert paged + page.items == expected, score_filter
        failing = [item.score for item in expected if item.score.passed is False]
        assert list(history.scores(score_filter, failed=True)) == failing, score_filter


def test_totals_are_consistent_after_updates_and_deletes(history, traffic):
    scores = schema.scores
    execute_write(history, scores.update().where(scores.c.user_id == "user-1").values(passed=False))
    execute_write(
        history, scores.update().where(scores.c.user_id == "user-2").values(number=0, time=5)
    )
    execute_write(history, scores.delete().where(scores.c.release == "1.4.0"))
    execute_write(history, schema.misses.delete())
    remaining = list(history.judged())
    assert index_counts(history.summaries()) == count_scores(remaining)
    values = [item.score.value for item in remaining if item.score.name == "faithfulness"]
    assert history.summaries()[0].mean == pytest.approx(sum(values) / len(values))
    assert history.values("release") == ["1.5.0"]
    assert history.not_judged() == []


def test_worst_failures_are_ordered_by_value(history, traffic):
    score_filter = Filter(metric="faithfulness")
    failures = list(history.scores(score_filter, failed=True))
    assert {score.trace_id for score in failures} == set(traffic.unfaithful_traces)
    lowest = sorted(score.value for score in failures)[:4]
    assert [item.score.value for item in history.worst(score_filter, 4)] == lowest


def test_a_series_has_a_bucket_for_each_utc_day_with_scores(history, traffic):
    score_filter = Filter(metric="pii_leakage")
    days = Counter(score.timestamp.date() for score in history.scores(score_filter))
    assert len(days) >= 7
    assert [(s.start.date(), s.count) for s in history.series(score_filter)] == sorted(days.items())


def test_releases_are_compared_metric_by_metric(history, traffic):
    results = {item.before.metric: item for item in history.compare("1.4.0", "1.5.0")}
    assert results["faithfulness"].change < 0
    assert results["faithfulness"].is_significant
    assert not results["pii_leakage"].is_significant
    with pytest.raises(NotFound, match=r"Unknown release '1\.5'\. Did you mean '1\.5\.0'"):
        history.compare("1.4.0", "1.5")


def test_the_statistics_agree_with_published_and_exact_values():
    def build_summary(passed, failed):
        return Summary(None, "m", passed + failed, passed, failed, None)

    # Newcombe (1998), "Two-sided confidence intervals for the single proportion".
    assert build_summary(81, 182).interval == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert build_summary(0, 20).interval == pytest.approx((0, 0.1611), abs=5e-5)
    assert build_summary(0, 0).interval is None
    rng = random.Random(1)
    for _ in range(50):
        a, b, c, d = (rng.randint(1, rng.choice([5, 300])) for _ in range(4))
        combinations = [comb(a + b, k) * comb(c + d, b + d - k) for k in range(b + d + 1)]
        exact = sum(w for w in combinations if w <= combinations[b]) / sum(combinations)
        assert Comparison(build_summary(a, b), build_summary(c, d)).p_value == pytest.approx(
            exact, abs=1e-9
        )


@pytest.mark.parametrize("text", ["100%", "a_b", 'said "no"', "C:\\temp", "ÜBER", "退款", "input"])
def test_search_text_is_matched_literally(store, history, text, search_strategy):
    configure(store=store)
    expected_id = record_reply(f"It is {text.lower()} now.")
    record_reply("It is 100 axb said no now.")
    flush()
    assert {score.trace_id for score in history.scores(Filter(search=text))} == {expected_id}


def test_feedback_includes_the_rated_case(store, history, search_strategy):
    configure(store=store)
    trace_id = record_reply(
        "Try turning it off.", thread_id="t", input="Hello", output="Unplug it."
    )
    record_feedback("helpful", False, trace_id=trace_id)
    record_feedback("solved", False, thread_id="t")
    record_feedback("unknown", False, thread_id="never stored")
    flush()
    cases = {item.score.name: item.case for item in history.judged(failed=True)}
    assert cases["helpful"]["actual_output"] == "Try turning it off."
    assert cases["solved"]["turns"][1]["content"] == "Unplug it."
    assert cases["unknown"] is None
    assert sorted(len(scores) for scores in history.cases()) == [1, 3]
    for text, name in (("turning", "helpful"), ("unplug", "solved")):
        assert [s.name for s in history.scores(Filter(search=text), failed=True)] == [name]
        assert name in {item.metric for item in history.summaries(Filter(search=text))}


def test_tag_match_is_exact_and_case_sensitive(store, history):
    configure(store=store)
    expected_id = record_reply("Hi.", tags=["a", "web"])
    for others in (["Web"], ["website"], ['x","web'], ['"web']):
        record_reply("Hi.", tags=others)
    flush()
    assert {score.trace_id for score in history.scores(Filter(tag="web"))} == {expected_id}


def test_a_trace_is_found_by_its_id_a_prefix_or_a_span(history, traffic):
    trace_id = traffic.unfaithful_traces[0]
    span_id = history.trace(trace_id).roots[0].children[1].span_id
    for text in (trace_id, trace_id[:10].upper(), f" 0x{trace_id} ", span_id):
        trace = history.trace(text)
        names = [(depth, span.name) for depth, span in trace.walk()]
        assert names == [(0, "answer"), (1, "search_help_pages"), (1, "write_reply")]
        assert trace.trace_id == trace_id
    failed = trace.roots[0].scores[0]
    fault = failed.score.faults[0]
    assert failed.case["actual_output"][fault.start : fault.end] in failed.score.reason
    [failure] = history.trace(traffic.without_passages[0]).roots[0].misses
    assert "retrieval_context" in failure.reason
    shared, _ = Counter(item[0] for item in traffic.traces).most_common(1)[0]
    with pytest.raises(NotFound, match="matches several traces"):
        history.trace(shared)


def test_a_trace_has_a_root_for_each_outermost_call_and_keeps_its_feedback(store, history):
    from opentelemetry.sdk.trace import TracerProvider

    provider = TracerProvider()
    configure(store=store, tracer_provider=provider)
    with provider.get_tracer("web").start_as_current_span("request"):
        trace_id, _ = record_reply("One."), record_reply("Two.")
    record_feedback("helpful", True, trace_id=trace_id)
    flush()
    roots = history.trace(trace_id).roots
    assert [root.content["case"]["actual_output"] for root in roots] == ["One.", "Two."]
    assert sorted(len(root.scores) for root in roots) == [2, 3]


def test_without_stored_spans_a_trace_still_has_its_cases_and_scores(store, history):
    trace_id = fill_store(store, conversations=2, store_traces=False).traces[0]
    [root] = history.trace(trace_id).roots
    assert not root.is_stored
    assert [item.case["input"][-1] for item in root.scores] == ["?", "?"]
    assert history.trace(root.span_id).thread_id == "chat-0"


def test_an_unsampled_trace_is_explained_and_counted(store, history):
    configure(store=store, sample_rate=0.5)
    unsampled_ids = [
        id for id in (record_reply("Hi.") for _ in range(40)) if split_bucket(id) >= 0.5
    ]
    flush()
    with pytest.raises(NotFound, match=f"{unsampled_ids[0]}.*is not sampled"):
        history.trace(unsampled_ids[0])
    [failure] = history.not_judged(parse_filter(since="1h", collection="safety"))
    assert (failure.status, failure.count) == ("unsampled", 2 * len(unsampled_ids))


def test_a_collection_that_was_never_sampled_is_known(store, history):
    configure(store=store, sample_rate=0)
    record_reply("Hi.")
    flush()
    history.check(Filter(collection="safety"))
    with pytest.raises(NotFound, match="Unknown collection 'rag'"):
        history.check(Filter(collection="rag"))


def test_a_thread_has_its_turns_in_order_and_all_its_scores(history, traffic):
    thread = history.thread("chat-1")
    assert [turn.role for turn in thread.turns] == ["user", "assistant"] * 3
    assert [turn.trace_id for turn in thread.turns[::2]] == traffic.traces[3:6]
    assert (len(thread.scores), len(thread.trace_scores), thread.user_id) == (2, 6, "user-1")
    [failure] = history.not_judged()
    assert (failure.metric, failure.count) == ("faithfulness", len(traffic.without_passages))


def test_budgets_workers_and_backlog_are_reported(store, history):
    @metric
    def is_polite(case):
        return True

    budget = Budget(max_evaluations=2, period=timedelta(days=3650))
    configure(store=store, collections=[MetricCollection("safety", [is_polite])], budget=budget)
    for _ in range(3):
        record_reply("Hi.")
    flush()
    [spending] = history.spending()
    assert (spending.evaluations, spending.max_evaluations, spending.is_exhausted) == (2, 2, True)
    assert [(item.status, item.count) for item in history.not_judged()] == [("skipped", 1)]
    assert len(history.workers()) == 1
    execute_write(history, schema.ledger.update().values(period_start=0))
    assert history.spending()[0].evaluations == 0


def test_budget_reports_its_latest_limits(store, history):
    for limit, days in ((5, 1), (50, 3650), (7, 3650), (None, 3650), (9, 3650), (8, 3650)):
        configure(store=store, budget=Budget(max_evaluations=limit, period=timedelta(days=days)))
        record_reply("Hi.")
        flush()
        [spending] = history.spending()
        assert (spending.max_evaluations, spending.period.days) == (limit, days)
    assert spending.evaluations == 5


def test_unassigned_work_is_reported_as_backlog(store, history):
    configure(store=store, record_only=True)
    record_reply("Hi.")
    flush()
    [queue] = history.backlog()
    assert (queue.queue, queue.count, queue.running) == ("collection:safety", 1, 0)
    assert datetime.now(UTC) - queue.oldest < timedelta(minutes=2)


def test_agreement_ignores_reviews_of_other_versions(history, traffic):
    score_filter = Filter(metric="faithfulness")
    a, b, c, outdated = (item.score for item in history.page(score_filter, limit=4).items)
    rows = [(score.id, score is not c, 0, score.version) for score in (a, b, c)]
    execute_write(
        history, schema.reviews.insert().values([*rows, (outdated.id, True, 0, "earlier")])
    )
    [results] = history.agreement()
    assert (results.evaluator, results.reviews, results.agreed) == ("rules", 3, 2)
    assert [history.score(s.id).agrees for s in (a, c, outdated)] == [True, False, None]
    assert history.agreement(replace(score_filter, release="1.4.0")) == []


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-31", "2026/3/31", "20260331", "31.03.2026", "3/31/2026", "31 March 2026",
        "Mar 31st, 2026", "31-mar-2026", " 2026-03-31T02:00+02:00 ", "2026-03-31 00:00 UTC",
        "31/03/2026 12:00 am", "2026-03-31T00:00:00Z", "2026-03-31 02:00 UTC+2",
        "2026-03-30T19:00:00.000-0500", "20260331T000000", "31 March 2026 12am",
    ],
)  # fmt: skip
def test_common_date_formats_are_parsed(text):
    assert parse_filter(since="2026/3/4").since == datetime(2026, 3, 4, tzinfo=UTC)
    assert parse_filter(since=text).since == datetime(2026, 3, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ({"since": "03/04/2026"}, "could mean 2026-03-04 or 2026-04-03"),
        ({"since": "2026"}, "is not a date"),
        ({"since": "31 March"}, "is not a date"),
        ({"since": "31/03/26"}, "is not a date"),
        ({"since": "2026-03-31 14:00 CST"}, "is not a date"),
        ({"since": "7"}, "since: '7' is not a date"),
        ({"until": "2026-02-30"}, "until: '2026-02-30' is not a date"),
        ({"since": "99999999w"}, "is not a date"),
        ({"since": "1h", "until": "2 days ago"}, "is not before"),
        ({"level": "spans"}, "Did you mean 'span'"),
    ],
)
def test_invalid_filter_error_names_the_value(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_filter(**text)
