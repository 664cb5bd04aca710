"""Size limits of judged metrics. A larger case is an error, and is never truncated."""

from pydantic import BaseModel

from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import InvalidTestCaseError
from evalr_tracing._model.questions import Question
from evalr_tracing.metrics.base import JudgedMetric

MAX_CHARACTERS = 2_000_000
MAX_PARTS = 5_000


class SizeLimits:
    """Counts only the fields that a metric reads, so one large field fails no other metric."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._sizes: dict[str, int] = {}

    def build_questions(self, metric: JudgedMetric) -> list[Question]:
        fields = sorted({field for rubric in metric.rubrics for field in rubric.reads})
        if (size := sum(map(self._get_field_size, fields))) > MAX_CHARACTERS:
            raise InvalidTestCaseError(
                f"{metric.name} would read {size:,} characters, and the limit is "
                f"{MAX_CHARACTERS:,}. Shorten {max(fields, key=self._get_field_size)}."
            )
        questions = metric.build_questions(self._case)
        if len(questions) > MAX_PARTS:
            raise InvalidTestCaseError(
                f"{metric.name} would judge {len(questions):,} parts, and the limit is "
                f"{MAX_PARTS:,}. Judge the case in smaller pieces."
            )
        return questions

    def _get_field_size(self, field: str) -> int:
        if field not in self._sizes:
            self._sizes[field] = _count_characters(getattr(self._case, field, None))
        return self._sizes[field]


def _count_characters(value: object) -> int:
    match value:
        case str():
            return len(value)
        case list() | tuple():
            return sum(map(_count_characters, value))
        case dict() | frozendict():
            return sum(map(_count_characters, value.values()))
        case BaseModel():
            return _count_characters(vars(value))
    return 0
