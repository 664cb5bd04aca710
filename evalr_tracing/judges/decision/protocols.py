"""The two wire formats of decision models: TypeSafe's Jev and OpenAI's Decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from evalr_tracing._cost.pricing import Usage
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.questions import Answer, Rubric
from evalr_tracing._model.scores import VersionText
from evalr_tracing.judges.remote.client import JsonObject, get_token_count
from evalr_tracing.judges.remote.endpoint import Service

MAX_OPTIONS = {"choice": 255, "rating": 10}


@dataclass(frozen=True, slots=True)
class DecisionQuestion:
    """One question to a decision model. A rating's `options` are ordered from worst to best."""

    kind: Literal["yes_no", "choice", "rating"]
    instructions: dict[str, str]
    options: tuple[str, ...] = ()

    def format_version_text(self) -> VersionText:
        kind, instructions, options = self.kind, self.instructions, self.options
        return VersionText(f"Ask({kind=}, {instructions=}, {options=})")


def is_supported(question: DecisionQuestion | Rubric) -> bool:
    return question.kind == "yes_no" or 2 <= len(question.options) <= MAX_OPTIONS[question.kind]


class Jev:
    service = Service(
        path="/systemone",
        default_url="https://api.typesafe.ai",
        url_variable="TYPESAFE_BASE_URL",
        always_add_prefix=True,
        key_variables=("TYPESAFE_API_KEY",),
        domains=(".api.typesafe.ai",),
    )
    max_questions = 1000
    max_tokens = 32_000  # for the questions: the total limit of 64,000 less the longest state

    def build_request(self, state: str, questions: Mapping[str, DecisionQuestion]) -> JsonObject:
        serialized = {key: self._serialize_question(q) for key, q in questions.items()}
        return {"state": state, "questions": serialized}

    def _serialize_question(self, question: DecisionQuestion) -> JsonObject:
        text, options = question.instructions, question.options
        if question.kind == "yes_no":
            return {"type": "noul", "instructions": text}
        if question.kind == "choice":
            return {"type": "choice", "instructions": text, "criteria": dict.fromkeys(options)}
        return {"type": "score", "instructions": text, "criteria": options}

    def extract_answers(self, response: JsonObject, keys: Sequence[str]) -> Mapping[str, object]:
        return answers if isinstance(answers := response.get("answers"), dict) else {}


class OpenAIDecisions:
    service = Service(
        path="/decisions",
        default_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        domains=(".api.openai.com",),
    )
    max_questions = 200  # OpenAI's SDK documents 400, and pydantic-ai 200
    max_tokens = 200_000

    def build_request(self, state: str, questions: Mapping[str, DecisionQuestion]) -> JsonObject:
        serialized = [{"name": key, **self._serialize_question(q)} for key, q in questions.items()]
        return {"input": state, "questions": serialized}

    def _serialize_question(self, question: DecisionQuestion) -> JsonObject:
        text = "\n".join(f"{key}: {value}" for key, value in question.instructions.items())
        if question.kind == "yes_no":
            return {"type": "predicate", "instructions": text}
        if question.kind == "choice":
            choices = [{"value": option} for option in question.options]
            return {"type": "choice", "instructions": text, "choices": choices}
        levels = [{"label": option} for option in question.options]
        return {"type": "score", "instructions": text, "levels": levels}

    def extract_answers(self, response: JsonObject, keys: Sequence[str]) -> Mapping[str, object]:
        """Match answers by name. An unnamed one is matched by index only if none is missing."""
        answers = items if isinstance(items := response.get("answers"), list) else []
        default_keys = keys if len(answers) == len(keys) else [""] * len(answers)
        return {
            str(answer.get("name") or default_key): answer
            for default_key, answer in zip(default_keys, answers, strict=True)
            if isinstance(answer, dict)
        }


PROTOCOLS: dict[str, Jev | OpenAIDecisions] = {
    "typesafe": Jev(),
    "openai-decisions": OpenAIDecisions(),
}


def parse_answer(
    judge_name: str, question: DecisionQuestion, answer: object
) -> Answer | EvaluationError:
    match question.kind, answer:
        case _, None:
            return EvaluationError(f"{judge_name} left a question unanswered.")
        case _, {"type": "refusal"}:
            return EvaluationError(f"{judge_name} refused a question. Try another model.")
        case "yes_no", {"noul": probability} | {"probability": probability}:
            if _is_in_range(probability):
                return Answer(probability >= 0.5, max(probability, 1 - probability))
        case "choice", {"choice": option, "confidence": confidence}:
            if _is_in_range(confidence) and option in question.options:
                return Answer(option, confidence)
        case "rating", {"score": level, "confidence": confidence}:
            if _is_in_range(confidence) and _is_in_range(level, len(question.options) - 1):
                return Answer(level, confidence)
    return EvaluationError(f"{judge_name} gave an answer outside the allowed values.")


def parse_usage(response: JsonObject) -> Usage | None:
    usage = Usage(
        get_token_count(response, "usage", "input_tokens"),
        get_token_count(response, "usage", "output_tokens"),
        get_token_count(response, "usage", "input_tokens_details", "cached_tokens"),
        get_token_count(response, "usage", "input_tokens_details", "cache_write_tokens"),
    )
    return usage if usage.input_tokens else None


def _is_in_range(value: object, maximum: float = 1) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= maximum
