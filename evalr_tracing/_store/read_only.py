"""A store for queries, which must never create the database."""

from sqlalchemy import Connection, NullPool, create_engine

from evalr_tracing._store import schema
from evalr_tracing._store.database import Store


class ReadOnlyStore(Store):
    """Behaves as an empty store until a writer creates the database."""

    def exists(self) -> bool:
        if self._is_initialized:
            return True
        if not self.location.exists():
            return False
        with self._translate_errors(), self._engine.connect() as db:
            return self._read_revision(db) is not None

    def _connect(self) -> Connection:
        if self.exists():
            return super()._connect()
        empty = create_engine("sqlite://", poolclass=NullPool).connect()
        schema.metadata.create_all(empty)
        return empty
