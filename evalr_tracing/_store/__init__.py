"""The store: one set of SQLAlchemy Core statements for SQLite and PostgreSQL."""
