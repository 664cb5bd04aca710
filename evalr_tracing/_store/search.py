"""Find text in the reasons of scores, and in the cases and turns that they judged.

A search scans the text. A substring index would be larger than the text itself, would slow every
write, and would retain fragments of what `forget` deletes.
"""

from unicodedata import normalize

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Integer,
    MetaData,
    SelectBase,
    Table,
    Text,
    exists,
    func,
    literal,
    literal_column,
    select,
    union_all,
)

from evalr_tracing._model.scores import FEEDBACK_EVALUATOR
from evalr_tracing._privacy.labels import to_storable_text
from evalr_tracing._store.matching import Condition, TermMatcher
from evalr_tracing._store.schema import cases, scores, texts, turns

_MAX_PREFETCHED_SCORES = 50_000  # above this, testing each score is faster than listing matches

# Filled by `TextSearch.prefetch_matches`.
_temporary_metadata = MetaData()
_matched_roots = Table(
    "evalr_matched_roots",
    _temporary_metadata,
    Column("root", Text, primary_key=True),
    prefixes=["TEMPORARY"],
    sqlite_with_rowid=False,
)
_matched_subjects = Table(
    "evalr_matched_subjects",
    _temporary_metadata,
    Column("subject_key", Text, primary_key=True),
    Column("level", Text, primary_key=True),
    prefixes=["TEMPORARY"],
    sqlite_with_rowid=False,
)
_matched_scores = Table(
    "evalr_matched_scores",
    _temporary_metadata,
    Column("score_rowid", Integer, primary_key=True),
    prefixes=["TEMPORARY"],
)
_ROWID = literal_column(f"{scores.name}.rowid", Integer)
# Feedback on a trace also matches the case of its root span.
_IS_FEEDBACK = scores.c.evaluator == FEEDBACK_EVALUATOR


def split_search_terms(query: str | None) -> list[str]:
    """Return the trimmed lines of `query`, longest first. Long texts are stored line by line."""
    lines = to_storable_text(normalize("NFC", query or "")).split("\n")
    return sorted({line.strip() for line in lines} - {""}, key=lambda line: (-len(line), line))


class TextSearch:
    def __init__(self, db: Connection, term: str) -> None:
        self._db = db
        self._term = term
        self._matcher = TermMatcher(db.dialect.name, term)

    def build_condition(self, table: Table) -> Condition:
        """Build the search condition for the `scores` or `misses` table."""
        term, are_scores_listed = self._db.get_execution_options().get("search", (None, False))
        in_reason = self._matcher.match_text(table.c.reason)
        if term != self._term:
            return in_reason | self._match_subject(table)
        if table is scores and are_scores_listed:
            return _ROWID.in_(_matched_scores.select())
        return in_reason | exists().where(_join_matched_subjects(table))

    def prefetch_matches(self) -> None:
        """Scan each text once, in file order, for all later queries on `db`. SQLite only.

        The matches last until the transaction ends, when `db` returns to the pool.
        """
        db, matcher = self._db, self._matcher
        db.exec_driver_sql(f"PRAGMA mmap_size = {2**31}")  # a quarter faster than copying pages
        db.exec_driver_sql("BEGIN")
        _temporary_metadata.create_all(db, checkfirst=False)
        is_judged = texts.c.time > 0  # only spans and traces refer to the others
        roots = select(texts.c.root).where(is_judged, matcher.match_source(texts.c.content))
        has_shared_matches = self._insert_matches(_matched_roots, roots) > 0
        for query, column in (
            (select(cases.c.subject_key, cases.c.level), cases.c.content),
            (select(turns.c.thread_id, literal("thread")), turns.c.messages),
        ):
            is_match = matcher.match_json(column)
            if has_shared_matches:
                is_candidate = column.table.c.root.in_(_matched_roots.select())
                is_match |= is_candidate & matcher.match_json_with_texts(column)
            self._insert_matches(_matched_subjects, query.where(is_match))
        # An outer join makes SQLite start from the subjects. No score has the rowid 0.
        of_subjects = select(func.coalesce(_ROWID, 0)).outerjoin_from(
            _matched_subjects, scores, _join_matched_subjects(scores)
        )
        by_reason = select(_ROWID).where(matcher.match_text(scores.c.reason))
        row_ids = union_all(of_subjects, by_reason).limit(_MAX_PREFETCHED_SCORES)
        match_count = self._insert_matches(_matched_scores, row_ids)
        db.execution_options(search=(self._term, match_count < _MAX_PREFETCHED_SCORES))

    def _insert_matches(self, table: Table, query: SelectBase) -> int:
        """Return the number of inserted rows, including duplicates."""
        insert = table.insert().prefix_with("OR REPLACE").from_select(list(table.c), query)
        return self._db.execute(insert).rowcount

    def _match_subject(self, table: Table) -> Condition:
        """Match with correlated subqueries, which read a case once for each of its scores."""

        def match_case(level: ColumnElement[str] | str) -> Condition:
            case_id = table.c.subject_key + ":" + level
            return exists().where(cases.c.id == case_id, self._match_content(cases.c.content))

        has_term = self._match_content(turns.c.messages)
        in_turns = exists().where(turns.c.thread_id == table.c.subject, has_term)
        matches = match_case(table.c.level) | (table.c.level == "thread") & in_turns
        return matches | _IS_FEEDBACK & match_case("span") if table is scores else matches

    def _match_content(self, column: Column[str]) -> Condition:
        has_references = column.like(r"%\/%", escape="!")
        in_texts = has_references & self._matcher.match_json_with_texts(column)
        return self._matcher.match_json(column) | in_texts


def _join_matched_subjects(table: Table) -> Condition:
    matches = _matched_subjects.c
    same_level = matches.level == table.c.level
    if table is scores:
        same_level |= _IS_FEEDBACK & (matches.level == "span")
    return (matches.subject_key == table.c.subject_key) & same_level
