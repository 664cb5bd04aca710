"""The store behind PgBouncer in transaction mode, and after errors that the server returns."""

from contextlib import closing

import psycopg
import pytest
from sqlalchemy import make_url, text

from evalr_tracing import MetricCollection, configure, flush, stats
from evalr_tracing._store.database import Store
from evalr_tracing.queries import Filter, History
from tests.support.app import is_polite, record_test_trace, wait_until
from tests.support.servers import PgBouncer
from tests.support.stored_commands import run_command

COLLECTIONS = [MetricCollection("One", [is_polite])]


@pytest.fixture
def pooler(postgres, postgres_store, monkeypatch):
    with PgBouncer(postgres) as server:
        url = make_url(postgres_store).set(port=server.port)
        monkeypatch.setenv("EVALR_STORE", str(url))
        yield server


def count_scores(url):
    with History(url) as history:
        return sum(summary.count for summary in history.summaries())


def execute_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def test_concurrent_processes_store_every_score_without_a_store_error(
    pooler, postgres_store, python
):
    program = """
        from evalr_tracing import MetricCollection, configure, flush, stats
        from tests.support.app import is_polite, record_test_trace, wait_until
        configure(collections=[MetricCollection("One", [is_polite])])
        for count in range(1, 41):
            record_test_trace("One")
            # Not `flush`: its read ends in a rollback, after which psycopg prepares nothing.
            wait_until(lambda: stats().scored == count)
        assert flush(60)
        assert (stats().store_failures, stats().unstored) == (0, 0), stats()
    """
    for process in [python.start(program) for _ in range(3)]:
        python.finish(process)
    assert count_scores(postgres_store) == 120


def test_store_leaves_no_session_state(pooler):
    configure(collections=COLLECTIONS)
    record_test_trace("One")
    assert flush(30)
    with History() as history:
        for _ in range(10):
            assert len(history.page(Filter(collection="One")).items) == 1
            assert history.report(Filter(search="no such text")).summaries == []
        url = history.location.url.replace("+psycopg", "")
    assert "1 score" in run_command("prune", "--older-than", "0.001s").stdout
    with closing(Store(history.location)) as store, store.begin_write() as db:
        for _ in range(10):  # by default, psycopg prepares a statement on its sixth execution
            db.execute(text("SELECT 1"))
    query = """
        SELECT (SELECT count(*) FROM pg_prepared_statements),
               (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name != 'TimeZone'),
               pg_my_temp_schema()::int
    """
    # Open transactions pin both of the pool's server connections.
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        assert [db.execute(query).fetchone() for db in (first, second)] == [(0, 0, 0)] * 2


def test_scores_are_stored_after_a_pooler_restart(pooler, postgres_store):
    configure(collections=COLLECTIONS)
    record_test_trace("One")
    assert flush(30)
    pooler.stop()
    record_test_trace("One")
    assert not flush(0.5)
    pooler.start()
    assert flush(30)
    assert count_scores(postgres_store) == 2


@pytest.mark.parametrize(
    "condition",
    [
        "duplicate_prepared_statement",
        "invalid_sql_statement_name",
        "undefined_column",
        "insufficient_privilege",
        "unique_violation",
        "check_violation",
        "read_only_sql_transaction",
        "deadlock_detected",
        "query_canceled",
        "feature_not_supported",
        "raise_exception",
    ],
)
def test_batch_is_kept_until_a_server_error_ends(postgres_store, condition):
    configure(collections=COLLECTIONS)
    record_test_trace("One")
    assert flush(30)
    execute_sql(
        postgres_store,
        f"""
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE {condition}; END $$;
        CREATE TRIGGER fail BEFORE INSERT ON evalr_scores EXECUTE FUNCTION fail()
        """,
    )
    record_test_trace("One")
    wait_until(lambda: stats().store_failures)
    assert not flush(0.1)
    execute_sql(postgres_store, "DROP FUNCTION fail CASCADE")
    wait_until(lambda: count_scores(postgres_store) == 2)
    assert stats().unstored == 0


def test_tables_are_recreated_after_the_database_is_emptied(postgres_store):
    configure(collections=COLLECTIONS)
    record_test_trace("One")
    assert flush(30)
    execute_sql(postgres_store, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    record_test_trace("One")
    assert flush(30)
    assert count_scores(postgres_store) == 1
