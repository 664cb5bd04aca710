"""SQL conditions that find a search term in a column of text or JSON, ignoring case."""

from pydantic_core import to_json
from sqlalchemy import Column, ColumnElement, Text, and_, exists, literal_column, or_, text

type Condition = ColumnElement[bool]

_CHARACTERS_BY_FREQUENCY = ' etaoinsrhldcu"mfpgwyb,.v_:k'

# The strings and numbers of a JSON document, without its references to shared texts and the
# fields that the library fills in: a search for "user" must not match every turn.
_ATOMS = {
    "sqlite": """
        SELECT atom FROM json_tree({json}) WHERE type IN ('text', 'integer', 'real')
        AND coalesce(key, '') NOT IN ('/', '/*', 'role', 'completion_time')""",
    "postgresql": r"""
        SELECT value #>> '{{}}' AS atom FROM jsonb_path_query(
            regexp_replace(
                replace({json}, '\u0000', '\u2400'), -- jsonb cannot hold NUL
                '"role":"\w+"|"(\\/\*?|completion_time)":[-+.e0-9]+', '"": null', 'g'
            )::jsonb,
            'strict $.** ? (@.type() == "string" || @.type() == "number")'
        ) AS value""",
}
_REFERENCE_JOINS = {
    "sqlite": """
        json_tree(part.content) AS node CROSS JOIN evalr_texts AS shared
        WHERE node.key IN ('/', '/*') AND shared.digest = node.atom""",
    "postgresql": r"""
        regexp_matches(part.content, '"\\/\*?":(\d+)', 'g') AS digits, evalr_texts AS shared
        WHERE shared.digest = digits[1]::bigint""",
}
# A JSON document, and the shared texts that it refers to, directly or through other texts.
_PARTS = """
    WITH RECURSIVE part(content) AS (
        SELECT {json} UNION ALL
        SELECT shared.content FROM part CROSS JOIN {join} AND shared.root = {root}
            AND part.content NOT LIKE '"%' -- a string has no references
    ) SELECT content FROM part"""


class TermMatcher:
    def __init__(self, dialect: str, term: str) -> None:
        self._dialect = dialect
        self._term = term

    def match_text(self, column: ColumnElement[str]) -> Condition:
        return self._build_contains(column, self._term)

    def match_source(self, column: ColumnElement[str]) -> Condition:
        """Match the source of a JSON column, which is necessary for `match_json` and quicker."""
        return self._build_contains(column, to_json(self._term).decode()[1:-1])

    def match_json(self, column: ColumnElement[str]) -> Condition:
        """Match the values in a JSON column, and not its keys, escapes or shared texts."""
        atoms = text(f"({_ATOMS[self._dialect].format(json=column)}) AS atoms")
        has_term = self.match_text(literal_column("atoms.atom", Text))
        return self.match_source(column) & exists().select_from(atoms).where(has_term)

    def match_json_with_texts(self, column: Column[str]) -> Condition:
        join, root = _REFERENCE_JOINS[self._dialect], column.table.c.root
        parts = text(f"({_PARTS.format(json=column, join=join, root=root)}) AS parts")
        has_term = self.match_json(literal_column("parts.content", Text))
        return exists().select_from(parts).where(has_term)

    def _build_contains(self, column: ColumnElement[str], pattern: str) -> Condition:
        if self._dialect != "sqlite":
            return column.icontains(pattern, autoescape=True)
        # SQLite's LIKE ignores the case of ASCII letters only, so list the case variants.
        variants = () if pattern.isascii() else (pattern.lower(), pattern.upper(), pattern.title())
        return or_(*(_build_like(column, variant) for variant in sorted({pattern, *variants})))


def _build_like(column: ColumnElement[str], pattern: str) -> Condition:
    """LIKE backtracks at each match of its first character, so test from the rarest one first."""
    rarities = [_CHARACTERS_BY_FREQUENCY.find(char) % 100 for char in pattern.lower()]
    parts = dict.fromkeys((pattern[rarities.index(max(rarities)) :], pattern))
    # A whole pattern as one parameter is not concatenated again for each row.
    escaped = (part.replace("/", "//").replace("%", "/%").replace("_", "/_") for part in parts)
    return and_(*(column.like(f"%{part}%", escape="/") for part in escaped))
