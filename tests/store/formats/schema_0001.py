"""The tables of format 0001, for databases that have no fixture file."""

import sqlalchemy as sa
from alembic import op
from alembic.migration import MigrationContext
from alembic.operations import Operations

_SQLITE_TRIGGERS = (
    """
    CREATE TRIGGER evalr_miss_totals_on_delete AFTER delete ON evalr_misses BEGIN INSERT INTO
    evalr_miss_totals VALUES (old.time - old.time % 3600000000000, coalesce(old."collection",
    ''), coalesce(old."name", ''), coalesce(old."level", ''), coalesce(old."environment", ''),
    coalesce(old."release", ''), coalesce(old."tags", ''), coalesce(old."status", ''),
    coalesce(old."reason", ''), -(1)) ON CONFLICT ("time", "collection", "name", "level",
    "environment", "release", "tags", "status", "reason") DO UPDATE SET count = count +
    excluded.count; DELETE FROM evalr_miss_totals WHERE ("time", "collection", "name", "level",
    "environment", "release", "tags", "status", "reason") = (old.time - old.time %
    3600000000000, coalesce(old."collection", ''), coalesce(old."name", ''),
    coalesce(old."level", ''), coalesce(old."environment", ''), coalesce(old."release", ''),
    coalesce(old."tags", ''), coalesce(old."status", ''), coalesce(old."reason", '')) AND count
    = 0; END
    """,
    """
    CREATE TRIGGER evalr_miss_totals_on_insert AFTER insert ON evalr_misses BEGIN INSERT INTO
    evalr_miss_totals VALUES (new.time - new.time % 3600000000000, coalesce(new."collection",
    ''), coalesce(new."name", ''), coalesce(new."level", ''), coalesce(new."environment", ''),
    coalesce(new."release", ''), coalesce(new."tags", ''), coalesce(new."status", ''),
    coalesce(new."reason", ''), +(1)) ON CONFLICT ("time", "collection", "name", "level",
    "environment", "release", "tags", "status", "reason") DO UPDATE SET count = count +
    excluded.count; END
    """,
    """
    CREATE TRIGGER evalr_miss_totals_on_update AFTER update ON evalr_misses BEGIN INSERT INTO
    evalr_miss_totals VALUES (new.time - new.time % 3600000000000, coalesce(new."collection",
    ''), coalesce(new."name", ''), coalesce(new."level", ''), coalesce(new."environment", ''),
    coalesce(new."release", ''), coalesce(new."tags", ''), coalesce(new."status", ''),
    coalesce(new."reason", ''), +(1)) ON CONFLICT ("time", "collection", "name", "level",
    "environment", "release", "tags", "status", "reason") DO UPDATE SET count = count +
    excluded.count; INSERT INTO evalr_miss_totals VALUES (old.time - old.time % 3600000000000,
    coalesce(old."collection", ''), coalesce(old."name", ''), coalesce(old."level", ''),
    coalesce(old."environment", ''), coalesce(old."release", ''), coalesce(old."tags", ''),
    coalesce(old."status", ''), coalesce(old."reason", ''), -(1)) ON CONFLICT ("time",
    "collection", "name", "level", "environment", "release", "tags", "status", "reason") DO
    UPDATE SET count = count + excluded.count; DELETE FROM evalr_miss_totals WHERE ("time",
    "collection", "name", "level", "environment", "release", "tags", "status", "reason") =
    (old.time - old.time % 3600000000000, coalesce(old."collection", ''), coalesce(old."name",
    ''), coalesce(old."level", ''), coalesce(old."environment", ''), coalesce(old."release",
    ''), coalesce(old."tags", ''), coalesce(old."status", ''), coalesce(old."reason", '')) AND
    count = 0; END
    """,
    """
    CREATE TRIGGER evalr_score_totals_on_delete AFTER delete ON evalr_scores BEGIN INSERT INTO
    evalr_score_totals VALUES (old.time - old.time % 3600000000000, coalesce(old."collection",
    ''), coalesce(old."name", ''), coalesce(old."level", ''), coalesce(old."environment", ''),
    coalesce(old."release", ''), coalesce(old."tags", ''), -(1), -(old.passed IS 1),
    -(old.passed IS 0), -(old.number IS NOT NULL), -(coalesce(old.number, 0))) ON CONFLICT
    ("time", "collection", "name", "level", "environment", "release", "tags") DO UPDATE SET
    count = count + excluded.count, passed = passed + excluded.passed, failed = failed +
    excluded.failed, numbers = numbers + excluded.numbers, total = total + excluded.total;
    DELETE FROM evalr_score_totals WHERE ("time", "collection", "name", "level", "environment",
    "release", "tags") = (old.time - old.time % 3600000000000, coalesce(old."collection", ''),
    coalesce(old."name", ''), coalesce(old."level", ''), coalesce(old."environment", ''),
    coalesce(old."release", ''), coalesce(old."tags", '')) AND count = 0; END
    """,
    """
    CREATE TRIGGER evalr_score_totals_on_insert AFTER insert ON evalr_scores BEGIN INSERT INTO
    evalr_score_totals VALUES (new.time - new.time % 3600000000000, coalesce(new."collection",
    ''), coalesce(new."name", ''), coalesce(new."level", ''), coalesce(new."environment", ''),
    coalesce(new."release", ''), coalesce(new."tags", ''), +(1), +(new.passed IS 1),
    +(new.passed IS 0), +(new.number IS NOT NULL), +(coalesce(new.number, 0))) ON CONFLICT
    ("time", "collection", "name", "level", "environment", "release", "tags") DO UPDATE SET
    count = count + excluded.count, passed = passed + excluded.passed, failed = failed +
    excluded.failed, numbers = numbers + excluded.numbers, total = total + excluded.total; END
    """,
    """
    CREATE TRIGGER evalr_score_totals_on_update AFTER update ON evalr_scores BEGIN INSERT INTO
    evalr_score_totals VALUES (new.time - new.time % 3600000000000, coalesce(new."collection",
    ''), coalesce(new."name", ''), coalesce(new."level", ''), coalesce(new."environment", ''),
    coalesce(new."release", ''), coalesce(new."tags", ''), +(1), +(new.passed IS 1),
    +(new.passed IS 0), +(new.number IS NOT NULL), +(coalesce(new.number, 0))) ON CONFLICT
    ("time", "collection", "name", "level", "environment", "release", "tags") DO UPDATE SET
    count = count + excluded.count, passed = passed + excluded.passed, failed = failed +
    excluded.failed, numbers = numbers + excluded.numbers, total = total + excluded.total;
    INSERT INTO evalr_score_totals VALUES (old.time - old.time % 3600000000000,
    coalesce(old."collection", ''), coalesce(old."name", ''), coalesce(old."level", ''),
    coalesce(old."environment", ''), coalesce(old."release", ''), coalesce(old."tags", ''),
    -(1), -(old.passed IS 1), -(old.passed IS 0), -(old.number IS NOT NULL),
    -(coalesce(old.number, 0))) ON CONFLICT ("time", "collection", "name", "level",
    "environment", "release", "tags") DO UPDATE SET count = count + excluded.count, passed =
    passed + excluded.passed, failed = failed + excluded.failed, numbers = numbers +
    excluded.numbers, total = total + excluded.total; DELETE FROM evalr_score_totals WHERE
    ("time", "collection", "name", "level", "environment", "release", "tags") = (old.time -
    old.time % 3600000000000, coalesce(old."collection", ''), coalesce(old."name", ''),
    coalesce(old."level", ''), coalesce(old."environment", ''), coalesce(old."release", ''),
    coalesce(old."tags", '')) AND count = 0; END
    """,
)


def create_format_0001(db):
    with Operations.context(MigrationContext.configure(db)):
        _create_tables()
    db.exec_driver_sql("CREATE TABLE evalr_version (version_num VARCHAR(32) PRIMARY KEY)")
    db.exec_driver_sql("INSERT INTO evalr_version VALUES ('0001')")


def _create_tables():
    op.create_table(
        "evalr_alerts",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "evalr_cases",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("subject_key", sa.Text(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("trace_id", sa.Text()),
        sa.Column("span_id", sa.Text()),
        sa.Column("root", sa.Text()),
        sa.Column("thread_id", sa.Text()),
        sa.Column("user_id", sa.Text()),
        sa.Column("environment", sa.Text()),
        sa.Column("release", sa.Text()),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("exported", sa.Boolean(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "evalr_ledger",
        sa.Column("budget", sa.Text(), nullable=False),
        sa.Column("period_start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("period_seconds", sa.Double(), nullable=False),
        sa.Column("max_evaluations", sa.BigInteger()),
        sa.Column("max_cost", sa.Double()),
        sa.Column("evaluations", sa.BigInteger(), nullable=False),
        sa.Column("spent", sa.Double(), nullable=False),
        sa.Column("reserved", sa.Double(), nullable=False),
        sa.Column("open_ended", sa.Integer(), nullable=False),
        sa.Column("unpriced", sa.BigInteger(), nullable=False),
        sa.Column("written", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("budget", "period_start", "worker"),
    )
    op.create_table(
        "evalr_miss_totals",
        sa.Column("time", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("collection", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("environment", sa.Text(), nullable=False),
        sa.Column("release", sa.Text(), nullable=False),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("count", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint(
            "time",
            "collection",
            "name",
            "level",
            "environment",
            "release",
            "tags",
            "status",
            "reason",
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "evalr_misses",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("subject_key", sa.Text(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("trace_id", sa.Text()),
        sa.Column("span_id", sa.Text()),
        sa.Column("root", sa.Text()),
        sa.Column("thread_id", sa.Text()),
        sa.Column("user_id", sa.Text()),
        sa.Column("environment", sa.Text()),
        sa.Column("release", sa.Text()),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("collection", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "evalr_misses_by_thread",
        "evalr_misses",
        ["thread_id", "time"],
        sqlite_where=sa.text("thread_id IS NOT NULL"),
        postgresql_where=sa.text("thread_id IS NOT NULL"),
    )
    op.create_index("evalr_misses_by_time", "evalr_misses", ["time"])
    op.create_index(
        "evalr_misses_by_trace",
        "evalr_misses",
        ["trace_id", "time"],
        sqlite_where=sa.text("trace_id IS NOT NULL"),
        postgresql_where=sa.text("trace_id IS NOT NULL"),
    )
    op.create_index(
        "evalr_misses_by_user",
        "evalr_misses",
        ["user_id", "time"],
        sqlite_where=sa.text("user_id IS NOT NULL"),
        postgresql_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_table(
        "evalr_owners",
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("root", sa.Text(), nullable=False),
        sa.Column("thread_id", sa.Text()),
        sa.Column("user_id", sa.Text()),
        sa.Column("ended", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("trace_id", "root"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "evalr_reviews",
        sa.Column("score_id", sa.Text(), nullable=False),
        sa.Column("agrees", sa.Boolean(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Text()),
        sa.PrimaryKeyConstraint("score_id"),
    )
    op.create_table(
        "evalr_score_totals",
        sa.Column("time", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("collection", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("environment", sa.Text(), nullable=False),
        sa.Column("release", sa.Text(), nullable=False),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("count", sa.Double(), nullable=False),
        sa.Column("passed", sa.Double(), nullable=False),
        sa.Column("failed", sa.Double(), nullable=False),
        sa.Column("numbers", sa.Double(), nullable=False),
        sa.Column("total", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint(
            "time", "collection", "name", "level", "environment", "release", "tags"
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "evalr_scores",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("subject_key", sa.Text(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("trace_id", sa.Text()),
        sa.Column("span_id", sa.Text()),
        sa.Column("root", sa.Text()),
        sa.Column("thread_id", sa.Text()),
        sa.Column("user_id", sa.Text()),
        sa.Column("environment", sa.Text()),
        sa.Column("release", sa.Text()),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("collection", sa.Text()),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("data_type", sa.Text(), nullable=False),
        sa.Column("number", sa.Double()),
        sa.Column("text", sa.Text()),
        sa.Column("passed", sa.Boolean()),
        sa.Column("reason", sa.Text()),
        sa.Column("confidence", sa.Double()),
        sa.Column("evaluator", sa.Text()),
        sa.Column("version", sa.Text()),
        sa.Column("details", sa.Text()),
        sa.Column("read_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("evalr_scores_by_subject", "evalr_scores", ["subject_key"])
    op.create_index(
        "evalr_scores_by_thread",
        "evalr_scores",
        ["thread_id", "time"],
        sqlite_where=sa.text("thread_id IS NOT NULL"),
        postgresql_where=sa.text("thread_id IS NOT NULL"),
    )
    op.create_index("evalr_scores_by_time", "evalr_scores", ["time"])
    op.create_index(
        "evalr_scores_by_trace",
        "evalr_scores",
        ["trace_id", "time"],
        sqlite_where=sa.text("trace_id IS NOT NULL"),
        postgresql_where=sa.text("trace_id IS NOT NULL"),
    )
    op.create_index(
        "evalr_scores_by_user",
        "evalr_scores",
        ["user_id", "time"],
        sqlite_where=sa.text("user_id IS NOT NULL"),
        postgresql_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_index(
        "evalr_scores_failed",
        "evalr_scores",
        ["time", "number", "collection", "name", "level", "environment", "release", "tags"],
        sqlite_where=sa.text("passed = 0"),
        postgresql_where=sa.text("passed = false"),
    )
    op.create_table(
        "evalr_spans",
        sa.Column("root", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("span_id", sa.Text(), nullable=False),
        sa.Column("parent_id", sa.Text()),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("root", "key"),
    )
    op.create_index("evalr_spans_by_id", "evalr_spans", ["span_id"])
    op.create_table(
        "evalr_tallies",
        sa.Column("hour", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("collection", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("hour", "collection", "status", "reason"),
    )
    op.create_table(
        "evalr_threads",
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("collection", sa.Text(), nullable=False),
        sa.Column("idle_at", sa.BigInteger()),
        sa.Column("asked_at", sa.BigInteger()),
        sa.Column("asked_by", sa.Text()),
        sa.Column("turns_read", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("thread_id", "collection"),
    )
    op.create_index("evalr_threads_by_idle", "evalr_threads", ["idle_at"])
    op.create_table(
        "evalr_traces",
        sa.Column("root", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("thread_id", sa.Text()),
        sa.Column("user_id", sa.Text()),
        sa.Column("environment", sa.Text()),
        sa.Column("release", sa.Text()),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("root"),
    )
    op.create_index("evalr_traces_by_id", "evalr_traces", ["trace_id"])
    op.create_table(
        "evalr_turns",
        sa.Column("thread_id", sa.Text(), nullable=False),
        sa.Column("root", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text()),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=False),
        sa.Column("messages", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("thread_id", "root"),
    )
    op.create_index("evalr_turns_by_trace", "evalr_turns", ["trace_id"])
    op.create_table(
        "evalr_work",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("admitted", sa.Boolean(), nullable=False),
        sa.Column("case_id", sa.Text()),
        sa.Column("items", sa.Text(), nullable=False),
        sa.Column("announced", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("evalr_work_by_holder", "evalr_work", ["holder", "queue", "running", "due"])
    op.create_table(
        "evalr_workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.BigInteger(), nullable=False),
        sa.Column("beat", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    if op.get_bind().dialect.name == "sqlite":
        for trigger in _SQLITE_TRIGGERS:
            op.execute(trigger)
