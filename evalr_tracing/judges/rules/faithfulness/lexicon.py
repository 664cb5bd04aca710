"""Word lists that classify terms. None is taken from a data set."""

from collections import defaultdict

from evalr_tracing.judges.rules.words import extract_terms


def _parse_terms(text: str) -> frozenset[str]:
    return frozenset(extract_terms(text))


# Words that introduce a claim and add nothing to it.
FRAMING_TERMS = _parse_terms("""
    able absolutely according afterwards agree alternatively answer article awesome based believe
    certainly context cool course currently definitely detail document ensure example fact
    following forget fortunately generally get go good great happen hear heard important include
    including information interesting know like lot make mean mention need news normally note oh ok
    okay particularly passage please prefer present provide question recommend regarding right say
    see several sounds source specifically step successfully suggest sum summary sure take text
    thing think true typically unfortunately use usually various want way wow yeah yes
""")
# Generic words, with which an answer paraphrases its source and seldom adds a fact.
GENERIC_TERMS = _parse_terms("""
    add advise alternative amount appear apply approximately ask aware away back basically call case
    change check choice come common complete confirm consider contain continue cover depend describe
    discuss easy enough entire essentially exactly expect experience explain extra eye feel find
    fine first follow found full give handle help highlight idea immediately indicate involve keep
    kind last later learn leave less lie list locate long look main manually matter meanwhile mind
    minus move new next noted offer open option part people place plus point policy possible proceed
    process put quick reach ready reason receive refer relate remain remember report request require
    resort result retrieve reveal run set short show simple sit situation sort start state stay
    straight talk tell time today total try turn type understand understood unsure value visit whole
    work worth
""")
# A clause of only these and generic words is small talk, such as "No need to panic".
SOCIAL_TERMS = _parse_terms("""
    amazing apology assist assistance best bother cheers clarify clear concern confusion
    congratulations curious doubt excellent excited fantastic fascinating frustrating fun glad
    hassle helpful hesitate hope inconvenience lovely luck neat nice panic patience perfect
    pleasure pretty stress touch trick unclear understandable welcome wish wonderful worry
""")
# "Avoid it" agrees with "do not take it".
IMPLICIT_NEGATION_TERMS = _parse_terms("""
    avoid prohibit prevent refuse skip lack except exclude fail deny stop rarely hardly free
    unlikely impossible
""")
# A negation applies to the term after one of these: "do not offer refunds" negates "refunds".
LIGHT_VERB_TERMS = _parse_terms("offer provide able get make include need currently")
# Negating one of these negates the subject: "shipping is not available" means "no shipping".
AVAILABILITY_TERMS = _parse_terms("available possible allowed offered supported")
# With one of these, "$50" can stand for a source's -50.
DECREASE_TERMS = _parse_terms("""
    refund loss decrease fall drop owe debit credit overdrawn negative deficit lower discount
""")

# The words of a group exclude each other. Synonyms are joined by a slash.
_EXCLUSIVE_GROUPS = """
    Monday Tuesday Wednesday Thursday Friday Saturday Sunday
    January February March April June July August September October November December
    spring summer autumn winter
    morning afternoon evening/night
    weekday weekend
    millisecond second minute hour/hourly day week/weekly month/monthly year
    red orange yellow green blue black white
    north/northern south/southern east/eastern west/western
    before/prior/until after
    </before after
    >/more/greater/higher/larger/above </less/fewer/lower/smaller/below
    most/highest/largest/maximum least/lowest/smallest/minimum
    increase/raise/gain/boost decrease/fall/drop/lower
    improve/better/best worsen/worse/worst
    longer/longest shorter/shortest
    faster slower
    older/oldest younger/youngest/newer
    earlier/early later/late
    cheaper expensive
    heavier lighter
    stronger weaker
    hot/warm cold
    easy/easier difficult/harder
    inside/indoor outside/outdoor
    positive negative
    start/continue stop/pause
    open close
    clockwise anticlockwise
    include exclude
    enable/activate disable/deactivate
    accept/approve reject/deny
    allow prohibit
    free cost
    required/mandatory optional
    success/succeed fail/failure
    won lost
    profit loss
    buy sell
    import export
    upgrade downgrade
    public private
    domestic international
    male female
    safe dangerous
"""
# Function words that state a comparison, and so are compared although they are no terms.
COMPARISON_WORDS = frozenset(
    {"before", "until", "after", "more", "most", "above", "below", "<", ">"}
)


def _index_opposites() -> dict[str, frozenset[str]]:
    opposites: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    for line in _EXCLUSIVE_GROUPS.strip().splitlines():
        members = [
            {
                word if word in COMPARISON_WORDS else extract_terms(word)[0]
                for word in member.split("/")
            }
            for member in line.split()
        ]
        for synonyms in members:
            for term in synonyms:
                opposites[term] |= set().union(*members) - synonyms
    return dict(opposites)


OPPOSITES_BY_TERM = _index_opposites()
