"""Turn the input of a request into the validated test case that metrics receive."""

from pydantic import ValidationError
from pydantic_core import from_json

from evalr_tracing._evaluation.requests import EvaluationRequest
from evalr_tracing._model.cases import Case, ConversationalTestCase, LLMTestCase
from evalr_tracing._model.errors import EmptyThreadError, EvaluationError, SanitizedError
from evalr_tracing._model.media import OMITTED_MEDIA, is_only_media, omit_media
from evalr_tracing._model.text import compose_accents, format_count
from evalr_tracing._privacy.masking import MASK_FAILURE_MARKER


def prepare_case(request: EvaluationRequest, *, is_thread: bool) -> Case:
    """Cases from files and from older stores have not been through the extractor."""
    given = request.input
    if isinstance(given, str) and MASK_FAILURE_MARKER in given:
        raise EvaluationError("The mask= function failed on this case, so its text was withheld.")
    fields = (
        given.model_dump(exclude_unset=True) if isinstance(given, Case) else from_json(str(given))
    )
    if is_thread and (count := fields.get("discarded_turn_count")):
        raise SanitizedError(
            f"The thread is incomplete: {format_count(count, 'turn')} arrived while the store "
            "exceeded max_store_size."
        )
    if request.history and not fields.get("history"):
        fields["history"] = request.history
    if is_only_media(fields.get("actual_output")):
        raise SanitizedError("The test case's actual_output is only media, which is not judged.")
    case_type = ConversationalTestCase if is_thread else LLMTestCase
    try:
        case = case_type.model_validate(omit_media(compose_accents(fields)))
    except ValidationError as error:
        first = error.errors()[0]
        field = first["loc"][0] if first["loc"] else "test case"
        raise SanitizedError(f"The test case has an invalid {field}. {first['msg']}.") from None
    if isinstance(case, ConversationalTestCase) and not case.turns:
        raise EmptyThreadError(
            "The thread has no turns. A trace becomes a turn through "
            "update_current_trace(thread_id=..., input=..., output=...); a test_case is not one."
        )
    return case


def describe_coverage(case: Case) -> str:
    """What each reason on `case` ends with: the number of turns, and of omitted media parts."""
    notes, parts = [], [case, *getattr(case, "turns", ())]
    if isinstance(case, ConversationalTestCase):
        notes.append(f"Covers {format_count(len(case.turns), 'turn')}.")
    if media_count := max((part.metadata or {}).get(OMITTED_MEDIA, 0) for part in parts):
        notes.append(f"Judged without {format_count(media_count, 'media part')}.")
    return " ".join(notes)
