"""Read back what tracing wrote to the default store."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evalr_tracing import flush
from tests.support.app import read_table_rows

STORE = Path(".evalr/evalr.db")


def _reject_constant(constant):
    raise ValueError(f"{constant} is not JSON.")


def read_rows(table):
    """Oldest first. The parts of a row's content are attributes too."""
    rows = sorted(read_table_rows(table, str(STORE)), key=lambda row: row["started"])
    unset = dict.fromkeys(("input", "output", "error"))
    contents = [json.loads(row["content"], parse_constant=_reject_constant) for row in rows]
    return [SimpleNamespace(**unset | c | row) for c, row in zip(contents, rows, strict=True)]


def read_spans():
    assert flush()
    return read_rows("spans") if STORE.exists() else []


def read_traces():
    assert flush()
    return read_rows("traces")


def dump_store():
    assert flush()
    with closing(sqlite3.connect(STORE)) as db:
        return "\n".join(db.iterdump())


def create_exporting_provider(**options):
    """A provider, and a function that gives the spans that it has exported."""
    provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter.get_finished_spans


def count_rows(table):
    with closing(sqlite3.connect(STORE)) as db:
        return db.execute(f"SELECT count(*) FROM evalr_{table}").fetchone()[0]
