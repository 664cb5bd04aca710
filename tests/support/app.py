"""A minimal observed application, and functions that read its store."""

import json
import os
import sqlite3
import time
from contextlib import closing, suppress

lazy import psycopg

from evalr_tracing import (
    ConversationalTestCase,
    LLMTestCase,
    metric,
    observe,
    update_current_span,
    update_current_trace,
)

STORE = ".evalr/evalr.db"
CONTENT_COLUMNS = {"spans": "content", "traces": "content", "cases": "content", "turns": "messages"}


class StoreNotReady(Exception):
    pass


@metric
def is_polite(case):
    return "rude" not in case.actual_output


@metric
def turn_count(case: ConversationalTestCase):
    return len(case.turns) / 1000


def build_test_case(output="Hello.", **fields):
    return LLMTestCase(input="Hi", actual_output=output, **fields)


def record_test_trace(collection, output="Hello.", **fields):
    """Record one trace whose only span has a test case."""

    @observe(metric_collection=collection)
    def answer():
        update_current_span(test_case=build_test_case(output, **fields))

    answer()


@observe
def record_test_turn(thread_id, question="Hi", reply="Hello."):
    update_current_trace(thread_id=thread_id, input=question, output=reply)


def read_table_rows(table, store=None):
    """Read with the database driver, so that the result is independent of the code under test."""
    rows = select_all_rows(table, store)
    if column := CONTENT_COLUMNS.get(table):
        texts = {(r["root"], r["digest"]): r["content"] for r in select_all_rows("texts", store)}
        for row in rows:
            with suppress(KeyError):  # a concurrent deletion has removed one of its texts
                value = _expand_references(row[column], row["root"], texts)
                row[column] = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return rows


def _expand_references(content, root, texts):
    """Parse JSON in the format that `_store/texts.py` describes."""

    def expand(value):
        match value:
            case {"<value>": digest} | {"<items>": digest}:
                return _expand_references(texts[root, digest], root, texts)
            case {"<lines>": lines}:
                return "\n".join(expand(lines))
            case dict():
                return {key: expand(item) for key, item in value.items()}
            case list():
                return [*(expand(x) if is_chunk(x) else [expand(x)]) for x in value]
        return value

    def is_chunk(value):
        return isinstance(value, dict) and "<items>" in value

    for key, name in ((r'"\/"', '"<value>"'), (r'"\/*"', '"<items>"'), (r'"\/+"', '"<lines>"')):
        content = content.replace(key, name)
    return expand(json.loads(content))


def select_all_rows(table, store=None):
    """Return the rows as they are stored, with references to shared texts."""
    store = store or os.environ.get("EVALR_STORE", STORE)
    driver = psycopg if store.startswith("postgresql") else sqlite3
    try:
        with closing(driver.connect(store)) as db:
            cursor = db.execute(f"SELECT * FROM evalr_{table}")
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]
    except driver.Error as error:
        raise StoreNotReady from error


def read_failure_reasons():
    return [row["reason"] for row in read_table_rows("misses")]


def wait_until(condition, timeout=40):
    """Poll `condition` and return its first true result. For events that `flush` cannot await."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(StoreNotReady):
            if result := condition():
                return result
        assert time.monotonic() < deadline, f"The condition was false for {timeout} s."
        time.sleep(0.05)
