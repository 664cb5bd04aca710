"""Whether a tool call repeats earlier ones without progress."""

import re
from collections import Counter

from evalr_tracing._model.cases import LLMTestCase, ToolCall
from evalr_tracing._model.parts import Part
from evalr_tracing._model.questions import Answer
from evalr_tracing.judges.rules.words import extract_terms

_PROGRESS = Answer(False, 0.9)
# Result fields that differ between two otherwise equal responses.
_VOLATILE_KEY = re.compile(
    r"(?i)(?:request|trace|correlation)[_-]?id|timestamp|(?:took|elapsed|latency|response_?time)\w*"
)


def judge_calls(case: LLMTestCase, calls: list[Part]) -> list[Answer]:
    answers = {
        field: _detect_loops(getattr(case, field)) for field in {call.field for call in calls}
    }
    return [answers[call.field][call.number - 1] for call in calls]


def _detect_loops(calls: list[ToolCall]) -> list[Answer]:
    """A call loops if it repeats a request and result, with no new pair in between."""
    exchanges = [(_get_request_key(call), _get_result_key(call)) for call in calls]
    final_result = dict(exchanges)
    first_numbers: dict[tuple[str, str], int] = {}
    repeat_counts: Counter[tuple[str, str]] = Counter()
    answers = []
    for number, (call, exchange) in enumerate(zip(calls, exchanges, strict=True), 1):
        if exchange not in first_numbers:
            first_numbers[exchange] = number
            repeat_counts.clear()
        request, result = exchange
        is_polling = not call.error and final_result[request] != result
        # One repeat is allowed after an error, or if no argument or output was recorded.
        allowed_repeats = bool(call.error) or (call.output is None and not call.input_parameters)
        if repeat_counts[exchange] > allowed_repeats and not is_polling:
            reason = f"Call {first_numbers[exchange]} asked the same and got the same."
            answers.append(Answer(True, 0.85 if repeat_counts[exchange] == 1 else 0.95, reason))
        else:
            answers.append(_PROGRESS)
        repeat_counts[exchange] += 1
    return answers


def _get_request_key(call: ToolCall) -> str:
    # Other wording counts as the same request only where an equal result can confirm it.
    ignore_wording = call.output is not None or bool(call.error)
    return repr(
        [call.name, _normalize_value(call.input_parameters or {}, ignore_wording=ignore_wording)]
    )


def _get_result_key(call: ToolCall) -> str:
    # Two errors often differ only by a time or a request id.
    if call.error:
        return "failed"
    output = call.output
    if isinstance(output, dict | frozendict):
        output = {k: v for k, v in output.items() if not _VOLATILE_KEY.fullmatch(str(k))} or output
    return repr(_normalize_value(output))


def _normalize_value(value: object, *, ignore_wording: bool = False) -> object:
    """Normalize the key order of `value` and, optionally, the wording of its phrases."""
    if isinstance(value, dict | frozendict):
        return [
            (str(k), _normalize_value(value[k], ignore_wording=ignore_wording))
            for k in sorted(value, key=str)
        ]
    if ignore_wording and isinstance(value, str) and value.strip(" ?.!").replace(" ", "").isalpha():
        return sorted(set(extract_terms(value))) if " " in value else value.casefold()
    return value
