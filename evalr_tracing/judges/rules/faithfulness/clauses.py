"""Split a sentence into clauses, and drop those that assert nothing."""

import re

from evalr_tracing.judges.rules.faithfulness.lexicon import (
    FRAMING_TERMS,
    GENERIC_TERMS,
    SOCIAL_TERMS,
)
from evalr_tracing.judges.rules.words import FUNCTION_WORDS, NOT, extract_terms

_MAX_SMALL_TALK_LENGTH = 70
_FLAGS = re.IGNORECASE | re.VERBOSE
_CLAUSE_BREAK = re.compile(
    r"""(?=[;:!—–,\ ])(?:[;:!—–](?:\*\*)?\ | ,\ (?!\d{4}\b) | \ -\ | \ (?:
        but|while|whereas|because|although|so(?!\ (?:sorry|glad|happy|much))
      | and(?=\ (?:i|we|you|it|they|your|our|the|there|not|never|cannot|will|have)\b|\ [$€£]?\d)
      | to\ (?:confirm|say|report|announce|tell\ you|inform\ you|let\ you\ know)
        (?=\ (?:that|your)\b)
    )\b)""",
    _FLAGS,
)
_CONTRAST = re.compile(r"\b(?:but|however|although|though|so|yet|except|instead)\b|[;—]", _FLAGS)
_APOSTROPHE = re.compile(r" ?['’] ?(?=(?:s|t|d|m|ll|re|ve)\b)")
_REFERENCE_NOUN = r"(?:passage|source|doc(?:ument)?|context|ref(?:erence)?|chunk|snippet|excerpt)s?"
_TITLE_NOUN = r"(?:guide|handbook|manual|policy|faqs?|terms|docs|documentation|help\ cent(?:er|re))"
_NUMBER_LIST = (
    r"\#?\d{1,3}\b(?:(?:,?\ (?:and|&|or)\ |,\ ?|[-–])\d{1,3}\b(?!\ ?(?:%|days?|hours?)))*"
)
_CITATION = re.compile(
    rf"""^[\s*\#(]{{0,4}}(?:step\ )?\d{{1,2}}[.):](?=\W*[a-z]) | (?<=:\ )1\.(?=\ )
      | (?=[\[(<【†¹²³⁰⁴-⁹\ue200psdcrehwf])(?:
        \[\^?\d[\d,;\ –-]{{0,30}}\](?:\([^()\s]{{0,300}}\))? | \[\^[\w-]{{1,30}}\]
      | \[\[[^\]]{{1,60}}\]\]
      | 【[^】]{{0,80}}】 | \ue200[^\ue201]{{0,200}}\ue201 | [¹²³⁰⁴-⁹†]+
      | <(sup|cite|ref|source|citation)\b[^>]{{0,200}}>(?:[^<]{{0,20}}</\1>)? | </cite>
      | [\[(]\ ?(?:see\ |from\ |per\ )?(?:{_REFERENCE_NOUN}
        |cit(?:e|ation)|id|kb|pages?|pp?\.|section|§)
        (?![a-z])[^()\[\]]{{0,120}}[\])]
      | \[[a-z]{{1,12}}[-_:\#]?\d[\w.:,\ \#-]{{0,40}}\](?!\()
      | [\[(][\w/-]{{1,80}}\.(?:pdf|md|txt|html?|docx?)\b[^()\[\]]{{0,30}}[\])]
      | [\[(](?-i:[A-Z][a-z]+)(?:\ et\ al\.?,?|(?:\ (?:and|&)\ \w+)?,)\ (?:19|20)\d\d[a-z]?
        (?:,\ pp?\.\ ?[\d–-]+)?[\])]
      | \((?-i:[A-Z])[\w\ '&-]{{1,60}},\ (?:section|§|pages?|pp?\.|chapter)\ ?[\d.–-]+\)
      | \[(?-i:[A-Z])[\w\ '&-]{{0,60}}\b{_TITLE_NOUN}\](?!\()
      | (?<=[a-z.]\ )\(\d\d?(?:,\ ?\d\d?)*\)(?=[.,]?$)
      | (?<=\])\((?:https?://|/|\#)[^()\s]{{0,300}}\)
      | \b(?:{_REFERENCE_NOUN}|steps?|figure)\ {_NUMBER_LIST}
    )""",
    _FLAGS,
)
_CITATION_HINT = re.compile(r"[\d\[(<【†¹²³⁰⁴-⁹\ue200]")  # a fast test before the slow pattern
_ATTRIBUTION = re.compile(
    rf"\A(?:According to|Per|As stated in|Based on) (?:the|our) "
    rf"[\w '&-]{{0,40}}\b(?i:{_TITLE_NOUN}), "
)
_SPEAKER = r"(?:i|we)(?:'m|'re|'d|'ll|\ am|\ are|\ would|\ will)?(?:\ be)?(?:\ (?:\w+ly|so|very))?"
_COURTESY = re.compile(
    rf"""\W*(?:(?:and|but|then|just|please|now|first)\ )*(?:
        hi|hello|hey|dear|good\ (?:morning|afternoon|evening|luck)
      | welcome(?=\ to|\ back|\W*$)|goodbye|bye|take\ care(?=\W*$)
      | (?:many\ )?thanks(?!\ to)|thank\ you|(?:best|kind|warm)\ (?:regards|wishes)
      | (?:{_SPEAKER}\ |my\ |our\ )?
        (?:sorry|apolog\w+|hope|here\ (?:to|for|if)
          # "Happy to waive the fee" is a promise.
          |(?:glad|happy|pleased)
          (?!\ hour|\ to\ (?!help|assist|hear|answer|explain|look|check|be|have)))
      | {_SPEAKER}\ (?:appreciate|understand|see(?=\W*$)|hear\ you|afraid$|wish)
      | {_SPEAKER}\ (?:can\ |could\ )?(?:\w+ly\ )?(?:(?:now|first|then|need\ to|able\ to)\ )?
        (?:help|assist|look\ (?:into|up)|check|proceed|retrieve|review|verify)
      | i(?:\ cannot|\ can't|\ couldn't|\ could\ not|\ wasn't\ able\ to
          |(?:'m|\ am|\ was)\ (?:unable|not\ able)\ to)  # declines or fails to act
      | let\ (?:me|us\ know)|let's|feel\ free|(?:do\ not|don't)\ (?:hesitate|worry)
      | (?:if|should)\ you\ (?:have|need)\ (?:any|more|further|other|help|quest|assist)\w*
      | if\ there(?:'s|\ is)\ any\w*
      | have\ (?:a|the|your)\ (?:good|great|nice|lovely|wonderful|safe|pleasant|rest|day)
      | safe\ (?:travels|trip|journey|flight) | (?:see|talk\ to)\ you | get\ well
      | enjoy\ (?:the|your)\ (?:rest|\w+(?=\W*$))
      | {_SPEAKER}\ (?:look(?:ing)?\ forward|can't\ wait)
      | rest\ assured(?=\W*$)
      | you(?:'re|\ are)\ (?:\w+\ )?(?:welcome|right)|no\ (?:problem|worries)
      | (?:that|this|it)\ (?:must\ (?:be\ \w+ing|have\ been)|sounds)
      | that(?:'s|\ is)\ (?:\w+\ )?(?:annoying|frustrating|upsetting|stressful|a\ shame)
      | (?:this|that|it)(?:'s|\ is)\ not\ (?:\w+\ )?advice
      | i(?:'m|\ am)\ not\ an?\ (?:doctor|lawyer|\w+\ (?:advis[eo]r|professional))
      | (?:(?:always|you\ (?:should|(?:may|might)\ (?:want|need)\ to)
        |i(?:'d|\ would)?\ recommend)\ )?
        (?:ask|consult|contact|(?:check|talk|speak|reach)(?:ing)?(?:\ out)?\ (?:to|with)|seek
          |consider\ getting)(?:ing)?\ (?:\w+\ ){{0,2}}
        (?:doctor|pharmacist|physician|provider|professional|lawyer|manager|advice|support|agent
          |service|desk|reception|team|staff)
      | {_SPEAKER}\ (?:can\ )?(?:connect|transfer|put)\ you\ (?:with|to|through)
      | (?:you\ have|there\ are)\ (?:\w+\ ){{1,2}}(?:options|ways|choices|steps)(?=\W*$)
      | (?:one|just\ a|give\ me\ a)\ (?:moment|second|minute)|bear\ with|hold\ on
      | here(?:'s|\ is|\ are)\ (?:how|what|some|a\ few|a\ summary|the\ (?:steps|details))
    )\b""",
    _FLAGS,
)
_REQUEST = re.compile(
    r"""(?:^\W*|(?<=,\ ))(?:(?:and|then|just|now|first|also)\ )?(?:
        (?:please|kindly)\ (?:\w+\ )?
        (?:provide|confirm|share|tell|let\ (?:me|us)|specify|clarify|verify|(?:send|give)\ (?:me|us)
          |reply|review)
      | (?:let\ (?:me|us)\ know|tell\ me|reply\ (?:with\ )?\W?yes)
      | (?:i|we)(?:'ll|'d|\ will|\ would)?(?:\ (?:also|just|first|still))?\ (?:need|require)
        \ (?:to\ (?:know|confirm|verify|check)|you|your|the|some|a|both)
      | (?:just\ )?to\ (?:confirm|be\ sure),\ you
      | once\ (?:confirmed|you\ (?:confirm|provide)|(?:i|we)\ have\ (?:your|this|that|these|the))
    )\b""",
    _FLAGS,
)
_SOURCE_NOUN = (
    r"(?:passages?|documents?|documentation|docs|context|sources?|articles?|texts?|excerpts?"
    r"|information|info|data|knowledge\ base|materials?|search\ results)"
)
_NEGATION = r"(?:\ not|n't|\ cannot|\ unable\ to|\ never)"
_ABSTENTION = re.compile(
    rf"""\b(?:
        {_SOURCE_NOUN}\b[\w\ ]{{0,30}}?{_NEGATION}\ (?:\w+ly\ |seem\ to\ )?
        (?:mention|contain|provide|specify|say|state|include|cover|address|discuss|give|have|offer
          |list|explain|indicate|answer|describe|enough|sufficient)
      | (?:none|neither)\ of\ the\ (?:\w+\ )?{_SOURCE_NOUN}
      | (?:no|not\ enough|insufficient|not\ any)\ (?:\w+\ ){{0,2}}
        (?:information|mention|context|details|documents|passages|sources|results|answer)\b
      | nothing\ (?:\w+\ ){{0,4}}in\ (?:the|my|these)\ (?:\w+\ )?{_SOURCE_NOUN}
      | (?:\w*n't|not|cannot)\ (?:\w+\ ){{1,3}}(?:in|from|by|within|based\ on)
        \ (?:any\ of\ )?(?:the|these|this|my|our)\ (?:\w+\ )?{_SOURCE_NOUN}
      | (?:\w*n't|not)\ (?:\w+ly\ )?(?:mentioned|specified|stated)
      | (?:unable\ to|cannot|can't|(?:not\ |im)possible\ to)\ (?:be\ )?(?:answer|determine)
      | (?:i|we)(?:'m|'re)?(?:\ \w+){{0,2}}?{_NEGATION}\ (?:able\ to\ )?(?:\w+ly\ )?
        (?:know|sure|certain|aware|find|locate|see|say|tell|help|confirm|verify|retrieve|access
          |(?:have|provide|give)\ (?:\w+\ ){{0,3}}(?:information|details|access|data|answer|record))
      | i\ (?:do\ not|don't)\ have | i\ have\ no\ (?:idea|way)
      | (?:outside|beyond)\ (?:of\ )?(?:my|the)\ (?:scope|knowledge)
    )""",
    _FLAGS,
)
_ABSTENTION_HINT = re.compile(
    "n't|no[t n]|never|unable|insufficient|neither|impossible|outside|beyond"
)
_VOCATIVE = re.compile(
    r"\A((?:Hi|Hello|Hey|Thanks|Thank you|Sorry)[a-z ]{0,40}), [A-Z][a-z]+(?=[!.,])"
)
_INTERROGATIVE = re.compile(
    r"\W*(?:who|what|when|where|which|why|how|is|are|was|were|do|does|did(?! you know)|can|could"
    r"|would|will|shall|should|may|have|has)\b",
    re.IGNORECASE,
)
_RHETORICAL_QUESTION = re.compile(r"did you know", re.IGNORECASE)
_QUESTION_PREAMBLE = re.compile(r"\W*(?:if|to|before|in order|just to)\b", re.IGNORECASE)
_LEAD_IN = re.compile(r":[*_]{0,2}$")
_SOURCE_LIST = re.compile(r"\W*(?:sources?|references?|citations?)[*_]{0,2}:", re.IGNORECASE)
_CONDITION = re.compile(r"\W*(?:if|in case|whether)\b", re.IGNORECASE)
_WORD_COUNT = re.compile(r"\d+[ -](?:word|sentence|bullet|step)")  # of the answer itself
_DIGIT = re.compile(r"\d")


def split_clauses(sentence: str) -> list[str]:
    return _CLAUSE_BREAK.split(sentence)


def is_question(sentence: str) -> bool:
    return sentence.rstrip("\"'”’)*_ ").endswith("?")


def is_condition(clause: str) -> bool:
    return bool(_CONDITION.match(clause))


def is_source_list_heading(sentence: str) -> bool:
    """Return whether `sentence` is only a label such as "Sources:"."""
    return bool(_SOURCE_LIST.fullmatch(sentence.rstrip("*_")))


def is_lead_in(sentence: str) -> bool:
    """Return whether `sentence` ends with a colon, and so introduces what follows."""
    return bool(_LEAD_IN.search(sentence))


def is_request(sentence: str) -> bool:
    """Return whether `sentence` asks the user for details or for confirmation."""
    return bool(_REQUEST.search(_APOSTROPHE.sub("'", sentence)))


def get_asserted_clauses(sentence: str) -> list[str]:
    """Return the clauses of `sentence` that state a fact, without citation markers.

    Questions, requests, abstentions, lead-ins and courtesies state none.
    """
    if _SOURCE_LIST.match(sentence) and FUNCTION_WORDS.isdisjoint(sentence.split()):
        return []
    sentence = _ATTRIBUTION.sub("", _APOSTROPHE.sub("'", sentence))
    if _CITATION_HINT.search(sentence):
        sentence = _CITATION.sub("", sentence).strip()
    sentence = _remove_abstentions(_VOCATIVE.sub(r"\1", sentence))
    if request := _REQUEST.search(sentence):
        sentence = "" if _QUESTION_PREAMBLE.match(sentence) else sentence[: request.start()]
    clauses = split_clauses(sentence)
    if is_question(sentence) and not _RHETORICAL_QUESTION.search(sentence):
        first = next((i for i, clause in enumerate(clauses) if _INTERROGATIVE.match(clause)), 0)
        clauses = [] if _QUESTION_PREAMBLE.match(sentence) else clauses[:first]
    elif is_lead_in(sentence) and not _DIGIT.search(_WORD_COUNT.sub("", clauses[-1])):
        clauses.pop()
    clauses = [clause for clause in clauses if not _is_small_talk(clause)]
    return [] if all(map(is_condition, clauses)) and not _DIGIT.search(sentence) else clauses


def _remove_abstentions(sentence: str) -> str:
    """Keep only the parts, between contrasting conjunctions, that are not abstentions."""
    if not (_ABSTENTION_HINT.search(sentence.lower()) and _ABSTENTION.search(sentence)):
        return sentence
    return "; ".join(part for part in _CONTRAST.split(sentence) if not _ABSTENTION.search(part))


def _is_small_talk(clause: str) -> bool:
    if _COURTESY.match(clause) and not _DIGIT.search(clause):
        return True
    if len(clause) > _MAX_SMALL_TALK_LENGTH:
        return False
    content = set(extract_terms(clause)) - FRAMING_TERMS - {NOT}
    return not content or (
        not content.isdisjoint(SOCIAL_TERMS) and content - SOCIAL_TERMS <= GENERIC_TERMS
    )
