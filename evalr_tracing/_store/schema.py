"""The tables. Times are nanoseconds since the epoch, and `content` columns hold JSON.

The JSON of traces, spans, turns and cases may refer to `texts`: read it with `load_contents`.
A change here needs a migration in `migrations/versions`, and its revision in `REVISION`.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
)

from evalr_tracing._store.totals import LABELS, define_hourly_totals

REVISION = "0002"
VERSION_TABLE = "evalr_version"  # not Alembic's default: the database may be the application's

metadata = MetaData()


def _define_key(name: str, column_type: Any = Text) -> Column[Any]:
    return Column(name, column_type, primary_key=True, autoincrement=False)


def _define_required(name: str, column_type: Any = Text) -> Column[Any]:
    return Column(name, column_type, nullable=False)


def _define_optional(name: str, column_type: Any = Text) -> Column[Any]:
    return Column(name, column_type)


def _define_subject_columns() -> list[Column[Any]]:
    """The subject's columns, denormalized into each table so that filters need no join."""
    return [
        _define_required("level"),
        _define_required("subject"),
        _define_required("subject_key"),
        _define_required("time", BigInteger),
        *map(_define_optional, ("trace_id", "span_id", "root", "thread_id", "user_id")),
        *map(_define_optional, ("environment", "release")),
        _define_required("tags"),
    ]


def _define_partial_index(name: str, where: Any, *columns: Any) -> Index:
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


traces = Table(
    "evalr_traces",
    metadata,
    _define_key("root"),
    _define_required("trace_id"),
    _define_required("name"),
    _define_required("started", BigInteger),
    _define_required("ended", BigInteger),
    _define_required("status"),
    *map(_define_optional, ("thread_id", "user_id", "environment", "release")),
    _define_required("tags"),
    _define_required("content"),
    Index("evalr_traces_by_id", "trace_id"),
)

spans = Table(
    "evalr_spans",
    metadata,
    _define_key("root"),
    _define_key("key"),
    _define_required("span_id"),
    _define_optional("parent_id"),
    _define_required("name"),
    _define_required("kind"),
    _define_required("started", BigInteger),
    _define_required("ended", BigInteger),
    _define_required("status"),
    _define_required("content"),
    Index("evalr_spans_by_id", "span_id"),
)

turns = Table(
    "evalr_turns",
    metadata,
    _define_key("thread_id"),
    _define_key("root"),
    _define_required("trace_id"),
    _define_optional("user_id"),
    _define_required("started", BigInteger),
    _define_required("ended", BigInteger),
    _define_required("messages"),
    Index("evalr_turns_by_trace", "trace_id"),
)
DISCARDED_MESSAGES = "[]"  # of a turn that arrived while the store exceeded max_store_size

texts = Table(
    "evalr_texts",
    metadata,
    _define_key("root"),
    _define_key("digest", BigInteger),
    _define_required("time", BigInteger),  # of the newest turn or case that refers to it, or 0
    _define_required("content"),
)

# The user and thread of a trace that is not stored, so that `forget` can find its feedback.
owners = Table(
    "evalr_owners",
    metadata,
    _define_key("trace_id"),
    _define_key("root"),
    *map(_define_optional, ("thread_id", "user_id")),
    _define_required("ended", BigInteger),
    sqlite_with_rowid=False,
)

# The test case of each judged subject. A thread's case excludes its turns.
cases = Table(
    "evalr_cases",
    metadata,
    _define_key("id"),
    *_define_subject_columns(),
    _define_required("exported", Boolean),
    _define_required("content"),
    _define_optional("size", Integer),  # the length of the content with its texts
    _define_optional("is_temporary", Boolean),  # whether it is deleted once it is judged
)

scores = Table(
    "evalr_scores",
    metadata,
    _define_key("id"),
    *_define_subject_columns(),
    _define_optional("collection"),
    _define_required("name"),
    _define_required("data_type"),
    _define_optional("number", Double),
    _define_optional("text"),
    _define_optional("passed", Boolean),
    _define_optional("reason"),
    _define_optional("confidence", Double),
    _define_optional("evaluator"),
    _define_optional("version"),
    _define_optional("details"),
    _define_required("read_at", BigInteger),
    Index("evalr_scores_by_time", "time"),
    Index("evalr_scores_by_subject", "subject_key"),
)

# Evaluation failures. A row has the id of the missing score, and is deleted when that is stored.
misses = Table(
    "evalr_misses",
    metadata,
    _define_key("id"),
    *_define_subject_columns(),
    _define_required("collection"),
    _define_required("name"),
    _define_required("status"),
    _define_required("reason"),
    Index("evalr_misses_by_time", "time"),
)

for _table in (scores, misses):
    for _name in ("trace", "thread", "user"):
        _id = _table.c[f"{_name}_id"]
        _define_partial_index(f"{_table.name}_by_{_name}", _id.is_not(None), _id, _table.c.time)

# A search scans this in a quarter of the time of the table. PostgreSQL limits an entry's size.
Index("evalr_scores_reasons", scores.c.time, scores.c.reason).ddl_if(dialect="sqlite")

FAILED = scores.c.passed == false()
_define_partial_index("evalr_scores_failed", FAILED, *scores.c[("time", "number", *LABELS)])

score_totals = define_hourly_totals(
    scores,
    "evalr_score_totals",
    LABELS,
    passed="{row}.passed IS 1",
    failed="{row}.passed IS 0",
    numbers="{row}.number IS NOT NULL",
    total="coalesce({row}.number, 0)",
)
miss_totals = define_hourly_totals(misses, "evalr_miss_totals", (*LABELS, "status", "reason"))

# Hourly counters of unsampled work, dropped work and sink failures.
tallies = Table(
    "evalr_tallies",
    metadata,
    _define_key("hour", BigInteger),
    _define_key("collection"),
    _define_key("status"),
    _define_key("reason"),
    _define_required("count", BigInteger),
)

work = Table(
    "evalr_work",
    metadata,
    _define_key("id"),
    _define_required("queue"),
    _define_required("holder"),  # a worker's id, or UNASSIGNED
    _define_required("running", Boolean),
    _define_required("due", BigInteger),
    _define_required("epoch", BigInteger),
    _define_required("size", Integer),
    _define_required("tries", Integer),
    _define_required("crashes", Integer),
    _define_required("admitted", Boolean),
    _define_optional("case_id"),
    _define_required("items"),
    _define_required("announced", BigInteger),  # when it was last published to a broker, or 0
    Index("evalr_work_by_holder", "holder", "queue", "running", "due"),
)
UNASSIGNED = ""

workers = Table(
    "evalr_workers",
    metadata,
    _define_key("id"),
    _define_required("host"),
    _define_required("pid", BigInteger),
    _define_required("beat", BigInteger),
)

# Threads that may need judging again: when they become idle, or when a turn arrives late.
threads = Table(
    "evalr_threads",
    metadata,
    _define_key("thread_id"),
    _define_key("collection"),
    _define_optional("idle_at", BigInteger),
    _define_optional("asked_at", BigInteger),
    _define_optional("asked_by"),
    _define_required("turns_read", Boolean),
    Index("evalr_threads_by_idle", "idle_at"),
)

# The limits that the application last used, for processes that do not have its settings.
limits = Table("evalr_limits", metadata, _define_key("name"), _define_required("value", BigInteger))

# Human reviews. Each applies to one version of a score.
reviews = Table(
    "evalr_reviews",
    metadata,
    _define_key("score_id"),
    _define_required("agrees", Boolean),
    _define_required("time", BigInteger),
    _define_optional("version"),
)

# The detector state of each alert, which all processes update.
alerts = Table("evalr_alerts", metadata, _define_key("key"), _define_required("content"))

# Each worker's usage of a budget in one period. Only that worker writes its row.
ledger = Table(
    "evalr_ledger",
    metadata,
    _define_key("budget"),
    _define_key("period_start", BigInteger),
    _define_key("worker"),
    _define_required("period_seconds", Double),
    _define_optional("max_evaluations", BigInteger),
    _define_optional("max_cost", Double),
    _define_required("evaluations", BigInteger),
    _define_required("spent", Double),
    _define_required("reserved", Double),
    _define_required("open_ended", Integer),  # running calls with no upper bound on cost
    _define_required("unpriced", BigInteger),  # finished calls of unknown cost
    _define_required("written", BigInteger),  # the newest row has the current limits
)
