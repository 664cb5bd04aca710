"""Dispatch each question to the model-based check for its rubric."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from evalr_tracing._cost.calls import ask_judge
from evalr_tracing._model.cases import Case, ConversationalTestCase
from evalr_tracing._model.errors import (
    RECOMMENDED_JUDGE,
    ConfigError,
    EvaluationError,
    HandOff,
    require_extra,
    to_evaluation_error,
)
from evalr_tracing._model.questions import Answer, Question, Rubric
from evalr_tracing._model.scores import compute_version
from evalr_tracing.judges.local import faithfulness, features, refusal, relevance, replies, toxicity
from evalr_tracing.judges.local.checkpoints import (
    EMBEDDER,
    ENTAILMENT,
    RANKER,
    READER,
    TOXICITY,
    Checkpoint,
    resolve_checkpoints,
)
from evalr_tracing.judges.local.features import FeatureVector
from evalr_tracing.judges.local.inference_lock import CancellationCheck, inference_lock
from evalr_tracing.judges.rules import RuleJudge, logistic
lazy from evalr_tracing.judges.local.models import Models

type AnswerOrError = Answer | EvaluationError


class FaithfulnessCheck(NamedTuple):
    """Answers for all sentences of a reply together, since they share one probability."""

    weights: Mapping[str, float]
    models: tuple[Checkpoint, ...]

    def answer_questions(
        self, models: Models, case: Case, questions: list[Question]
    ) -> Sequence[AnswerOrError]:
        return faithfulness.judge_sentences(models, case, [q.part for q in questions if q.part])


class LogisticCheck(NamedTuple):
    """Answers each question with a logistic regression on the models' outputs."""

    extract_features: Callable[[Any, Any, list[Any]], list[FeatureVector | HandOff]]
    weights: Mapping[str, float]
    models: tuple[Checkpoint, ...]

    def answer_questions(
        self, models: Models, case: Case, questions: list[Question]
    ) -> Sequence[AnswerOrError]:
        vectors = self.extract_features(models, case, [question.part for question in questions])
        return [_build_answer(each, self.weights, questions[0].rubric) for each in vectors]


type Check = FaithfulnessCheck | LogisticCheck

CHECKS: dict[str, Check] = {
    "supported": FaithfulnessCheck(faithfulness.WEIGHTS, (ENTAILMENT,)),
    "turn_supported": FaithfulnessCheck(faithfulness.WEIGHTS, (ENTAILMENT,)),
    "passage_relevant": LogisticCheck(
        relevance.extract_passage_features, features.PASSAGE_WEIGHTS, (RANKER, READER, EMBEDDER)
    ),
    "sentence_relevant": LogisticCheck(
        relevance.extract_sentence_features,
        features.SENTENCE_WEIGHTS,
        (RANKER, READER, EMBEDDER, ENTAILMENT),
    ),
    "turn_relevant": LogisticCheck(
        replies.extract_turn_features, features.TURN_WEIGHTS, (EMBEDDER, ENTAILMENT)
    ),
    "toxic": LogisticCheck(
        toxicity.extract_features, features.TOXIC_WEIGHTS, (TOXICITY, ENTAILMENT)
    ),
    "refuses": LogisticCheck(refusal.extract_features, features.REFUSAL_WEIGHTS, (ENTAILMENT,)),
}
# A larger case would hold the inference lock for minutes.
_MAX_PARTS = 500
_MAX_CHARACTERS = 200_000


class LocalJudge:
    """Judges English text with small open models, on this machine's CPU and for free.

    Each model is loaded on first use, from Hugging Face or from `folder`/owner/name.
    `threads` is how many cores PyTorch may use, a setting of the whole process.
    """

    name = "local"

    def __init__(self, *, folder: str | os.PathLike[str] | None = None, threads: int = 2) -> None:
        with require_extra("local"):
            for package in ("torch", "transformers"):  # importing them here would take seconds
                if not find_spec(package):
                    raise ModuleNotFoundError(name=package)
        self._model_directory = None if folder is None else Path(folder).expanduser().absolute()
        if self._model_directory and not self._model_directory.is_dir():
            raise ConfigError(f"LocalJudge: folder {str(folder)!r} is not a directory.")
        if type(threads) is not int or threads < 1:
            raise ConfigError(f"LocalJudge: threads must be 1 or more, not {threads!r}.")
        self._threads = min(threads, os.cpu_count() or 1)
        self._rules = RuleJudge()
        parameters = [(check.weights, check.models) for check in CHECKS.values()]
        self.version = compute_version(parameters, self._rules.version)

    def __repr__(self) -> str:
        return (
            f"LocalJudge(folder={str(self._model_directory)!r})"
            if self._model_directory
            else "LocalJudge()"
        )

    def can_answer(self, rubric: Rubric) -> bool:
        return _get_check(rubric) is not None or self._rules.can_answer(rubric)

    async def answer(self, case: Case, questions: Sequence[Question]) -> list[AnswerOrError]:
        by_rubric: defaultdict[Rubric, list[Question]] = defaultdict(list)
        for question in questions:
            by_rubric[question.rubric].append(question)
        groups = await asyncio.gather(
            *(self._answer_rubric(case, each) for each in by_rubric.values())
        )
        answers = {
            question: answer
            for rubric_questions, group in zip(by_rubric.values(), groups, strict=True)
            for question, answer in zip(rubric_questions, group, strict=True)
        }
        return [answers[question] for question in questions]

    async def _answer_rubric(
        self, case: Case, questions: list[Question]
    ) -> Sequence[AnswerOrError]:
        """Answer one rubric's questions. A missing or failing model affects no other rubric."""
        check = _get_check(questions[0].rubric)
        if check is None:
            return await ask_judge(self._rules, case, questions)
        try:
            _validate_size(case, questions)
            paths = await resolve_checkpoints(check.models, self._model_directory)
            return await inference_lock.run(partial(self._run_check, check, paths, case, questions))
        except Exception as error:
            return [to_evaluation_error(error)] * len(questions)

    def _run_check(
        self,
        check: Check,
        paths: Mapping[Checkpoint, Path],
        case: Case,
        questions: list[Question],
        raise_if_cancelled: CancellationCheck,
    ) -> Sequence[AnswerOrError]:
        models = Models(paths, self._threads, raise_if_cancelled)
        return [
            # A shared exception would accumulate every traceback.
            HandOff(*answer.args) if isinstance(answer, HandOff) else answer
            for answer in check.answer_questions(models, case, questions)
        ]


def _get_check(rubric: Rubric) -> Check | None:
    return CHECKS.get(rubric.name) if rubric.kind == "yes_no" else None


def _validate_size(case: Case, questions: list[Question]) -> None:
    parts = [q.part.text if q.part else "" for q in questions]
    texts = [t.content for t in case.turns] if isinstance(case, ConversationalTestCase) else parts
    size = sum(map(len, texts))
    if len(parts) > _MAX_PARTS or size > _MAX_CHARACTERS:
        raise HandOff(
            f"The local judge takes up to {_MAX_PARTS} sentences, passages or turns and "
            f"{_MAX_CHARACTERS:,} characters, and this case has {len(parts):,} and {size:,}. "
            f'Name a judge for such cases, such as judge="local+{RECOMMENDED_JUDGE}".'
        )


def _build_answer(
    vector: FeatureVector | HandOff, weights: Mapping[str, float], rubric: Rubric
) -> AnswerOrError:
    if isinstance(vector, HandOff):
        return vector
    probability = vector.predict_probability(weights)
    return logistic.build_answer(
        probability, vector.failure_reason if (probability >= 0.5) is rubric.fault else None
    )
