"""Connections, transactions and the schema's version."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy import Connection, Engine, exc
lazy from alembic.command import upgrade
lazy from alembic.config import Config
lazy from psycopg import RawCursor

from evalr_tracing._model.errors import ConfigError
from evalr_tracing._store import schema
from evalr_tracing._store.location import Location

MIGRATIONS = Path(__file__).with_name("migrations")
_VERSION = sa.Table(
    schema.VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)
_UNDEFINED_TABLE = "42P01"
_DUPLICATE_PREPARED_STATEMENT = "42P05"
_alembic_lock = threading.Lock()  # Alembic keeps the running migration in globals


class StoreError(ConfigError):
    """The store is unavailable. If `is_transient`, a later retry is expected to succeed."""

    def __init__(self, location: Location, cause: str, *, is_transient: bool = False) -> None:
        super().__init__(f"The store {location} cannot be used: {cause}")
        self.is_transient = is_transient


class Store:
    """A database that is connected, and created or migrated, on first use."""

    def __init__(self, location: Location, *, busy_timeout: float = 1.0) -> None:
        self.location = location
        self._engine = _create_engine(location, busy_timeout)
        self._is_initialized = False
        self._inode: int | None = None

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        with self._translate_errors(), self._connect() as db:
            yield db

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Open a write transaction, which is committed unless the block raises."""
        with self._translate_errors(), self._connect() as db, _begin_write_transaction(db):
            yield db

    def close(self) -> None:
        """Close the pooled connections. The next use reconnects."""
        self._engine.dispose()
        self._is_initialized = False

    def reopen_if_replaced(self) -> None:
        """Reconnect if the file was deleted or replaced: SQLite would write to the old inode."""
        if self._is_initialized and self.location.get_inode() != self._inode:
            self.close()

    def get_size(self) -> int:
        """Return the number of bytes in use."""
        if self.location.path:
            query = (
                "SELECT (page_count - freelist_count) * page_size "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
        else:
            sizes = (f"pg_total_relation_size('{name}')" for name in schema.metadata.tables)
            query = f"SELECT {' + '.join(sizes)}"
        with self.begin_read() as db:
            return int(db.exec_driver_sql(query).scalar_one())

    def _connect(self) -> Connection:
        if not self._is_initialized:
            self.location.create()
            with self._engine.connect() as db:
                self._upgrade_schema(db)
            self._is_initialized, self._inode = True, self.location.get_inode()
        return self._engine.connect()

    def _upgrade_schema(self, db: Connection) -> None:
        if self._read_revision(db) == schema.REVISION:
            return
        if self.location.path:
            db.exec_driver_sql("PRAGMA journal_mode = WAL")
        db.rollback()
        with _begin_write_transaction(db):
            acquire_lock(db, "schema")
            revision = self._read_revision(db)  # another process may have migrated it
            if revision is None:
                # Migrations only upgrade existing stores, so this never imports Alembic.
                schema.metadata.create_all(db)
                _VERSION.create(db, checkfirst=True)
                db.execute(_VERSION.insert().values(version_num=schema.REVISION))
            elif revision != schema.REVISION:
                if not self.location.path:
                    # While ALTER TABLE waits for a slow reader, every other query waits behind it.
                    db.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
                run_migrations(db)

    def _read_revision(self, db: Connection) -> str | None:
        if not sa.inspect(db).has_table(_VERSION.name):
            return None
        revision: str | None = db.scalar(_VERSION.select())
        if revision is not None and revision > schema.REVISION:
            raise StoreError(
                self.location,
                f"a newer release wrote it (format {revision}; this one reads up to "
                f"{schema.REVISION}). Upgrade evalr-tracing, or set another store.",
            )
        return revision

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except exc.DBAPIError as error:
            sqlstate = getattr(error.orig, "sqlstate", None)
            if _is_invalid_data(error, sqlstate):
                raise
            if sqlstate == _UNDEFINED_TABLE:  # the database was replaced, so recreate the tables
                self._is_initialized = False
            cause, is_transient = _get_first_line(error.orig), _is_transient(error, sqlstate)
            raise StoreError(self.location, cause, is_transient=is_transient) from None
        except BrokenPipeError:  # raised by a command that prints inside the block
            raise
        except OSError as error:
            raise StoreError(self.location, _get_first_line(error)) from None


def run_migrations(db: Connection) -> None:
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _alembic_lock:
        upgrade(config, "head")


def acquire_lock(db: Connection, name: str) -> None:
    """Hold an advisory lock until the transaction ends. SQLite's write lock is already global."""
    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(crc32(f"evalr:{name}".encode()))))


@contextmanager
def _begin_write_transaction(db: Connection) -> Iterator[None]:
    with db.begin():
        if db.dialect.name == "sqlite":
            # Upgrading a read lock fails at once under contention; this honours `busy_timeout`.
            db.exec_driver_sql("BEGIN IMMEDIATE")
        yield


def _create_engine(location: Location, busy_timeout: float) -> Engine:
    if location.path is None:
        # Without these, an unreachable server would block the scheduler thread for minutes.
        timeouts = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 10}
        url = sa.make_url(location.url)
        arguments = {name: value for name, value in timeouts.items() if name not in url.query}
        return sa.create_engine(
            url,
            # The server's own placeholders: psycopg would parse `%s` in Python, for each value.
            paramstyle="numeric_dollar",
            hide_parameters=True,
            pool_pre_ping=True,
            # Prepared statements are session state, which a transaction-mode pooler does not keep.
            connect_args={**arguments, "prepare_threshold": None, "cursor_factory": RawCursor},
        )
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(location.path)),
        hide_parameters=True,
        # Bulk inserts are large and differ in length, so a larger cache would waste memory.
        connect_args={"timeout": busy_timeout, "isolation_level": None, "cached_statements": 16},
    )

    @sa.event.listens_for(engine, "connect")
    def set_pragmas(connection: sqlite3.Connection, _: Any) -> None:
        # In WAL mode this survives any crash of the process; a power cut may lose the last writes.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")  # overwrite deleted content

    return engine


def _is_invalid_data(error: exc.DBAPIError, sqlstate: str | None) -> bool:
    """Return whether the statement's own values are invalid, so that every retry would fail.

    Any other error becomes a `StoreError`, after which the writer keeps its batch.
    """
    if sqlstate:
        return sqlstate.startswith(("22", "23502"))  # data_exception, not_null_violation
    return isinstance(error, exc.DataError | exc.IntegrityError | exc.ProgrammingError)


def _is_transient(error: exc.DBAPIError, sqlstate: str | None) -> bool:
    if (code := getattr(error.orig, "sqlite_errorcode", None)) is not None:
        return code & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    # Constraint violations (class 23) and access rule violations (42) need an administrator.
    needs_administrator = sqlstate is not None and sqlstate.startswith(("23", "42"))
    return not needs_administrator or sqlstate in (_UNDEFINED_TABLE, _DUPLICATE_PREPARED_STATEMENT)


def _get_first_line(error: BaseException | None) -> str:
    return str(error).partition("\n")[0]
