"""Select the evidence that the entailment model compares a claim with."""

from evalr_tracing.judges.local.windows import split_pieces
from evalr_tracing.judges.rules.faithfulness.alignment import Alignment
from evalr_tracing.judges.rules.faithfulness.statements import Statement

# In characters. The model overlooks more in a longer premise.
_MAX_PREMISE_LENGTH = 450
_MAX_QUOTE_LENGTH = 400
_CANDIDATE_COUNT = 12


def build_premise(alignment: Alignment) -> str:
    """Join the statements that are closest to a claim, in the order of their sources."""
    quotes: dict[Statement, str] = {}
    remaining_length = _MAX_PREMISE_LENGTH
    for statement in _rank_statements(alignment):
        quote = _quote_statement(statement, alignment.claim.text)
        if len(quote) <= remaining_length:
            quotes[statement] = quote
            remaining_length -= len(quote)
    return " ".join(quotes[each] for each in alignment.evidence.statements if each in quotes)


def _rank_statements(alignment: Alignment) -> list[Statement]:
    """Return statements that together cover the claim's terms, mixed with the closest ones."""
    evidence, uncovered = alignment.evidence, list(alignment.terms)
    # If no statement shares a term with the claim, any may be a paraphrase of it.
    closest = (
        evidence.find_nearest(uncovered, _CANDIDATE_COUNT)
        or evidence.statements[-_CANDIDATE_COUNT:]
    )
    covering: list[Statement] = []
    while nearest := evidence.find_nearest(uncovered, 1):
        covering += nearest
        uncovered = [term for term in uncovered if term not in nearest[0].terms]
    return list(dict.fromkeys([*covering[:2], *closest[:2], *covering, *closest]))


def _quote_statement(statement: Statement, claim_text: str) -> str:
    """Return the statement, or its piece that is closest to the claim, with a final stop."""
    words = set(claim_text.lower().split())
    pieces = split_pieces(statement.text, _MAX_QUOTE_LENGTH)
    text = max(pieces, key=lambda piece: len(words.intersection(piece.lower().split())))
    return f"{text}." if text[-1:].isalnum() else text
