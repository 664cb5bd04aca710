"""Distributes questions over as few requests as possible. The case is never truncated."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.questions import Answer, Question
from evalr_tracing.judges.remote.errors import ContextLengthError, SchemaSizeError
from evalr_tracing.judges.remote.rendering import render_case

type Answers[Key] = dict[Key, Answer | EvaluationError]
type AskBatch[Key] = Callable[[Sequence[Key]], Awaitable[Answers[Key]]]

_MAX_QUESTIONS = 5000
_MAX_CONCURRENT_REQUESTS = 4
_CHARACTERS_PER_QUESTION = 100  # an estimate, for the request and the response together


def check_question_count(judge_name: str, count: int) -> None:
    if count > _MAX_QUESTIONS:
        raise EvaluationError(
            f"The case has {count:,} questions, and {judge_name} accepts {_MAX_QUESTIONS:,} at "
            "most. Judge less text, or set separate_requests=True on the collection."
        )


def pack_batches[T](items: Iterable[T], get_size: Callable[[T], float]) -> list[list[T]]:
    """Fill batches in order. `get_size` returns an item's size as a fraction of one batch."""
    batches: list[list[T]] = []
    capacity = 0.0
    for item in items:
        size = get_size(item)
        if size > capacity + 1e-9 or not batches:
            batches.append([])
            capacity = 1.0
        batches[-1].append(item)
        capacity -= size
    return batches


async def ask_batches[T](batches: Sequence[Sequence[T]], ask_batch: AskBatch[T]) -> Answers[T]:
    """The error of a single batch is raised. Among several, it affects only its own questions."""
    if len(batches) == 1:
        return await ask_batch(batches[0])
    answers: Answers[T] = {}
    pending_batches = iter(batches)

    async def consume_batches() -> None:
        for batch in pending_batches:
            try:
                answers.update(await ask_batch(batch))
            except EvaluationError as error:
                answers.update(dict.fromkeys(batch, error))

    async with asyncio.TaskGroup() as group:
        for _ in range(_MAX_CONCURRENT_REQUESTS):
            group.create_task(consume_batches())
    return answers


async def ask_with_splitting(
    case: Case, ask_batch: AskBatch[Question], questions: Sequence[Question]
) -> Answers[Question]:
    """After a `ContextLengthError`, split the questions for as long as requests get shorter."""
    try:
        return await ask_batch(questions)
    except ContextLengthError as error:
        is_schema_error = isinstance(error, SchemaSizeError)
        batches = _split_in_half(questions) if is_schema_error else _split_by_input(case, questions)
        if not batches:
            raise
    return await ask_batches(batches, lambda batch: ask_with_splitting(case, ask_batch, batch))


def _split_by_input(case: Case, questions: Sequence[Question]) -> list[Sequence[Question]]:
    groups: dict[tuple[frozenset[str], bool], list[Question]] = {}
    for question in questions:
        key = frozenset(question.rubric.reads), bool(_get_passage_text(question))
        groups.setdefault(key, []).append(question)
    if len(groups) > 1:
        return list(groups.values())
    # Each half repeats the whole case, except for the passages that the other half asks about.
    divisible_size = sum(_CHARACTERS_PER_QUESTION + len(_get_passage_text(q)) for q in questions)
    is_divisible = divisible_size >= len(render_case(case, questions)) / 4
    return _split_in_half(questions) if is_divisible else []


def _split_in_half(questions: Sequence[Question]) -> list[Sequence[Question]]:
    middle = len(questions) // 2
    return [questions[:middle], questions[middle:]] if middle else []


def _get_passage_text(question: Question) -> str:
    return question.part.text if question.part and question.part.kind == "passage" else ""
