"""Alembic's entry point. `database.run_migrations` passes a connection in a transaction."""

from alembic import context

from evalr_tracing._store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
