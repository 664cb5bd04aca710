"""Find claims that an action was performed for the user, which a policy text cannot support."""

import re
from collections.abc import Iterator

from evalr_tracing.judges.rules.faithfulness.evidence import Evidence
from evalr_tracing.judges.rules.faithfulness.statements import Statement
from evalr_tracing.judges.rules.words import build_word_set, normalize_word

# Past participles of the verbs that change an order, a payment or an account.
_ACTION_VERBS = build_word_set("""
    activated applied approved arranged blocked booked canceled cancelled charged closed created
    credited deactivated deleted delivered disabled dispatched downgraded emailed enabled escalated
    exchanged extended filed forwarded froze frozen initiated issued ordered paid paused placed
    processed reactivated rebooked refunded reimbursed renewed replaced rescheduled reserved reset
    restored reversed scheduled sent shipped submitted suspended transferred unlocked unsubscribed
    updated upgraded waived
""")
_COMPLETED_ACTION = re.compile(
    r"""^\W*(?:(?:and|so|but|then)\ )?(?:
        (?:i|we)(?:'ve|\ have)?(?:\ (?:went|gone)\ ahead\ and)?
      | (?P<passive>your)\ (?:[\w\#$.-]+\ ){1,4}?(?:(?:has|have)(?:\ now|\ already)?\ been|was|were)
    )(?:\ (?:also|just|now|already|\w+ly))*\ (?P<verb>\w+)""",
    re.IGNORECASE | re.VERBOSE,
)
# Ends the text before a participle that states a rule: "refunds are issued", "once it has shipped".
_RULE_PREFIX = re.compile(
    r"\b(?:(?:is|are|be|gets?)(?: not| only| \w+ly| \w+ed (?:and|or))?|(?:if|once|when|until)\b.*"
    r"|(?:after|before|unless)\b[^,]*) $",
    re.IGNORECASE,
)
_SPECIFIC_SUBJECT = re.compile(r"\d{3}|\bstatus\b", re.IGNORECASE)


def find_unperformed_actions(clauses: tuple[str, ...], evidence: Evidence) -> Iterator[str]:
    """Yield each verb with which `clauses` report an action that `evidence` has no record of."""
    if evidence.may_have_acted:
        return
    for match in filter(None, map(_COMPLETED_ACTION.match, clauses)):
        # A record can report a state in any words, as "status: complete" does for a refund.
        if match["passive"] and evidence.has_records:
            continue
        if (verb := match["verb"].lower()) in _ACTION_VERBS:
            term = normalize_word(verb)
            if not any(_reports_action(each, term) for each in evidence.get_statements(term)):
                yield match["verb"]


def _reports_action(statement: Statement, term: str) -> bool:
    """Return whether `statement` reports the action `term` as an event, and not as a rule."""
    prefixes = (
        statement.text.partition(token.text)[0]
        for token in statement.tokens
        if token.term == term and token.text.lower() in _ACTION_VERBS
    )
    return any(_SPECIFIC_SUBJECT.search(each) or not _RULE_PREFIX.search(each) for each in prefixes)
