"""Read validated test cases from a data file."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalr_tracing._datasets.columns import CONTENT_COLUMNS
from evalr_tracing._datasets.conversion import convert_record
from evalr_tracing._datasets.formats import read_records
from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._privacy.masking import mask_value, replace_lone_surrogates

_LABELS = {
    **dict.fromkeys(("true", "yes", "y", "good", "pass", "passed"), True),
    **dict.fromkeys(("false", "no", "n", "bad", "fail", "failed"), False),
}


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a file. `error` is set if the row, or only its label, is invalid."""

    line: int
    id: str | int
    case: LLMTestCase | None = None
    conversation: ConversationalTestCase | None = None
    label: bool | None = None
    error: str | None = None


def read_rows(file: BufferedReader, path: Path) -> Iterator[Row]:
    """Yield every row in order. Raise `ConfigError` if the file is invalid or has no rows."""
    line = None
    try:
        for line, record in read_records(file, path.suffix.casefold()):
            if isinstance(record, ValueError):
                yield Row(line, line, error=str(record))
            else:
                yield _build_row(line, record)
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    if line is None:
        raise ConfigError(f"{path}: it contains no cases.")


def _build_row(line: int, record: dict[str, Any]) -> Row:
    row_id, raw_label = record.pop("id", None), record.pop("label", None)
    if type(row_id) is not int:
        row_id = line if row_id is None else replace_lone_surrogates(str(row_id).strip())
    try:
        case, conversation = _build_cases(convert_record(record))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(str(key) for key in first_error["loc"] if "[" not in str(key))
        return Row(line, row_id, error=f"{location}: {first_error['msg']}.")
    except ValueError as error:
        return Row(line, row_id, error=str(error))
    except RecursionError:
        return Row(line, row_id, error="it is nested too deeply.")
    label, label_error = _parse_label(raw_label), None
    if label is None and raw_label not in (None, ""):
        label_error = f"the label {raw_label!r} is ignored. Use 1 for a good case, 0 for a bad one."
    return Row(line, row_id, case, conversation, label, label_error)


def _parse_label(value: object) -> bool | None:
    text = str(value).strip().casefold()
    try:
        return {1.0: True, 0.0: False}.get(float(text.replace(",", ".")))
    except ValueError:
        return _LABELS.get(text)


def _build_cases(fields: dict[str, Any]) -> tuple[LLMTestCase, ConversationalTestCase | None]:
    if CONTENT_COLUMNS.isdisjoint(fields):
        raise ValueError("it has no input, actual_output, retrieval_context or turns.")
    # Masked like live traffic, so that no judge receives a secret and both get the same scores.
    masked = mask_value(fields)
    single_turn, multi_turn = (
        {name: value for name, value in masked.items() if name in model.model_fields}
        for model in (LLMTestCase, ConversationalTestCase)
    )
    conversation = ConversationalTestCase.model_validate(multi_turn) if "turns" in fields else None
    return LLMTestCase.model_validate(single_turn), conversation
