"""Store behaviour on each database backend."""

import asyncio
import json
import threading
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import BaseModel

from evalr_tracing import (
    ConversationalTestCase,
    FunctionEvaluator,
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_thread,
    flush,
    metric,
    observe,
    record_feedback,
    span,
    stats,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._runtime.settings import load_settings
from evalr_tracing._store import schema
from evalr_tracing._store.database import Store, run_migrations
from evalr_tracing.online import OnlineEvaluation
from evalr_tracing.sinks import TryLater
from tests.store.formats.schema_0001 import create_format_0001
from tests.support.app import (
    is_polite,
    read_table_rows,
    record_test_trace,
    record_test_turn,
    turn_count,
    wait_until,
)
from tests.support.stored_commands import run_command

pytestmark = pytest.mark.usefixtures("store")


@pytest.mark.parametrize("text", ["a\0b", "%s ? :name '; --", "日本語 🙂", "\\u0000"])
def test_any_text_round_trips(text):
    @metric
    def quotes(case):
        raise ValueError(case.actual_output)

    @observe(name=text, metric_collection="One")
    def record_trace():
        update_current_span(input=text, output=text)
        update_current_trace(thread_id=text, user_id=text, tags=[text], input=text, output=text)

    single, chat = (
        MetricCollection("One", [is_polite, quotes]),
        MetricCollection("Chat", [turn_count]),
    )
    configure(collections=[single, chat], release=text)
    record_trace()
    evaluate_thread(text, "Chat")
    assert flush()
    assert json.loads(read_table_rows("spans")[0]["content"])["case"]["input"] == text
    assert (len(read_table_rows("scores")), len(read_table_rows("misses"))) == (2, 1)


def test_concurrent_processes_initialize_a_new_store(python):
    program = """
        import evalr_tracing._worker.scheduler
        from evalr_tracing import flush
        from tests.support.app import record_test_trace
        print(); input()
        record_test_trace("safety")
        assert flush(60)
    """
    processes = [python.start(program) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    for process in processes:
        python.finish(process)
    assert len(read_table_rows("traces")) == 4


def read_triggers(db):
    """Return the trigger definitions, which Alembic's comparison omits."""
    if db.dialect.name != "sqlite":
        return set()
    statements = db.exec_driver_sql(
        "SELECT sql FROM sqlite_master WHERE type = 'trigger'"
    ).scalars()
    return {" ".join(sql.split()) for sql in statements}


def test_migrations_match_the_schema():
    with closing(Store(load_settings().location)) as store, store.begin_write() as db:
        new = read_triggers(db)
        schema.metadata.drop_all(db)
        db.exec_driver_sql(f"DROP TABLE {schema.VERSION_TABLE}")
        create_format_0001(db)
        run_migrations(db)
        context = MigrationContext.configure(db, opts={"version_table": schema.VERSION_TABLE})
        assert context.get_current_revision() == schema.REVISION
        missing = [
            (change, index.name) for change, index in compare_metadata(context, schema.metadata)
        ]
        sqlite_only = [("add_index", "evalr_scores_reasons")]
        assert missing == ([] if db.dialect.name == "sqlite" else sqlite_only)
        assert read_triggers(db) == new


def test_large_batch_is_stored_completely():
    configure(collections=[MetricCollection("One", [is_polite])])
    for _ in range(3000):
        record_test_trace("One")
    assert flush(60)
    assert (
        len(read_table_rows("scores")),
        len(read_table_rows("spans")),
        read_table_rows("work"),
    ) == (3000, 3000, [])


class Helpfulness(BaseModel):
    rating: int | None = None
    reason: str | None = None


class MirrorSink(dict):
    """A sink that should converge to the store's contents."""

    is_down = False

    def record(self, scores):
        self.update((score.id, score.value) for score in scores)

    def remove_score(self, id):
        if self.is_down:
            raise TryLater(retry_after=0.01)
        self.pop(id, None)


def build_online_evaluation(function=lambda verdict: verdict, name="judge", **options):
    return OnlineEvaluation(
        [FunctionEvaluator(function, verdict_type=Helpfulness, name=name)], **options
    )


def read_stored_values():
    assert flush()
    return {row["id"]: row["text"] or row["number"] for row in read_table_rows("scores")}


@pytest.mark.parametrize("between_submissions", [flush, lambda: None], ids=["apart", "together"])
@pytest.mark.parametrize(
    "first", [Helpfulness(rating=1, reason="Old."), Helpfulness(reason="Old.")], ids=str
)
@pytest.mark.parametrize("second", [Helpfulness(rating=5), Helpfulness()], ids=str)
def test_new_verdict_replaces_all_fields_in_store_and_sinks(first, second, between_submissions):
    mirror = MirrorSink()
    build_online_evaluation(name="other", sinks=[mirror]).submit(
        Helpfulness(reason="Kept."), key="same"
    )
    online = build_online_evaluation(sinks=[mirror], max_concurrency=1)
    online.submit(first, key="same")
    between_submissions()
    online.submit(second, key="same")
    assert read_stored_values() == mirror
    assert set(mirror.values()) == {"Kept.", second.rating} - {None}


def test_late_older_verdict_restores_no_field():
    release_event, mirror = threading.Event(), MirrorSink()
    online = build_online_evaluation(
        lambda verdict: (verdict.rating or release_event.wait()) and verdict, sinks=[mirror]
    )
    online.submit(Helpfulness(reason="Old."), key="same")
    asyncio.run(online.judge(Helpfulness(rating=5), key="same"))
    release_event.set()
    assert read_stored_values() == mirror
    assert list(mirror.values()) == [5]


def test_replacing_a_verdict_keeps_other_metrics_scores():
    verdicts, mirror = [Helpfulness(rating=5), Helpfulness(reason="Old.")], MirrorSink()

    @metric
    def helps(case: ConversationalTestCase):
        return verdicts.pop()

    configure(collections=[MetricCollection("Chat", [helps, turn_count])], sinks=[mirror])
    record_test_turn("chat")
    for _ in range(2):
        evaluate_thread("chat", "Chat").result()
    assert read_stored_values() == mirror
    assert sorted(mirror.values()) == [0.002, 5]


@pytest.mark.parametrize("is_restored", [False, True])
def test_sink_removal_is_retried_unless_the_score_is_restored(is_restored):
    mirror = MirrorSink()
    mirror.is_down = True
    online = build_online_evaluation(sinks=[mirror])
    for verdict in (Helpfulness(reason="Old."), Helpfulness(rating=5)):
        asyncio.run(online.judge(verdict, key="same"))
    wait_until(lambda: stats().sink_failures)
    if is_restored:
        asyncio.run(online.judge(Helpfulness(rating=5, reason="New."), key="same"))
        assert flush()
    mirror.is_down = False
    assert read_stored_values() == mirror
    assert len(mirror) == 1 + is_restored


@pytest.mark.parametrize("settings", [{"sample_rate": 0}, {"store_traces": False}], ids=str)
@pytest.mark.parametrize(
    ("owner", "option"),
    [
        ({"user_id": "ann", "thread_id": "chat"}, "--user=ann"),
        ({"user_id": "ann"}, "--user=ann"),
        ({"thread_id": "chat"}, "--thread=chat"),
    ],
    ids=str,
)
def test_forget_finds_the_feedback_on_a_trace_that_is_not_stored(settings, owner, option):
    def record_rated_trace(comment, **owner):
        with span("reply"):
            update_current_trace(**owner)
            trace_id = current_trace_id()
        record_feedback("helpful", False, trace_id=trace_id, comment=comment)

    configure(**settings)
    record_rated_trace("Mine.", **owner)
    record_rated_trace("Another's.", user_id="bob", thread_id="other")
    assert flush()
    assert run_command("forget", option).exit_code == 0
    assert [(row["reason"], row["user_id"]) for row in read_table_rows("scores")] == [
        ("Another's.", "bob")
    ]
    assert [row["user_id"] for row in read_table_rows("owners")] == ["bob"]
    assert run_command("prune", "--older-than", "0.001s").exit_code == 0
    assert read_table_rows("owners") == []
