"""`ChatJudge`, which sends all questions about a case to a chat model in one request."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from evalr_tracing._cost.policy import CostPolicy
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import (
    RECOMMENDED_JUDGE,
    ConfigError,
    EvaluationError,
    suggest_name,
)
from evalr_tracing._model.questions import Answer, Question, Rubric
from evalr_tracing._model.scores import compute_version
from evalr_tracing.judges.chat.clouds import CLOUD_PROVIDERS
from evalr_tracing.judges.chat.prompt import JudgePrompt, build_reference_prompt
from evalr_tracing.judges.chat.protocols import ChatRequest
from evalr_tracing.judges.chat.providers import PROVIDERS, Provider
from evalr_tracing.judges.chat.token_limits import TokenLimits
from evalr_tracing.judges.remote import batching
from evalr_tracing.judges.remote.billing import Billing
from evalr_tracing.judges.remote.client import DEFAULT_TIMEOUT, JsonObject, ModelClient
from evalr_tracing.judges.remote.credentials import GetToken
from evalr_tracing.judges.remote.endpoint import parse_model_name, resolve_endpoint
from evalr_tracing.judges.remote.errors import ContextLengthError, UnsupportedSchemaError
from evalr_tracing.judges.remote.rendering import render_case

_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-\d|o\d)")
# The prompt, the response format and the maximum cost depend on these request fields.
_RESERVED_OPTIONS = {
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "model",
    "n",
    "stream",
    "system",
}
_SHARED_OPTIONS = {"inferenceConfig", "outputConfig", "output_config"}


class ChatJudge:
    """Judges with a chat model, named "provider/model".

    `api_key` is a key, or a sync or async function that returns a bearer token for each attempt.
    `price` is dollars per million input and output tokens, for a model with no list price.
    `options` are extra request fields, such as `{"reasoning_effort": "low"}`. `context_window`
    is the server's, in tokens, and `timeout` is for one attempt, in seconds.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | GetToken | None = None,
        headers: Mapping[str, str] | None = None,
        price: tuple[float, float] | None = None,
        options: Mapping[str, object] | None = None,
        context_window: int | None = None,
        max_output_tokens: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        provider_name, self._model = parse_model_name(model, RECOMMENDED_JUDGE)
        self.name = name = f"{provider_name}/{self._model}"
        self._provider = provider = _resolve_provider(provider_name, self._model, base_url)
        self._options: JsonObject = {**provider.options, **_validate_options(name, options)}
        self.version = compute_version(name, build_reference_prompt(), self._options)
        self._supports_schema = self._options.pop("response_format", None) is None
        endpoint = resolve_endpoint(name, provider, base_url, api_key, headers)
        billing = Billing(
            provider.price_model or name,
            endpoint.url,
            price,
            provider.protocol.parse_usage,
            {"inference_geo": provider.inference_geo, **self._options},
        )
        self._client = ModelClient(name, endpoint, billing, timeout)
        _check_token_count(f"{name}: context_window", context_window)
        _check_token_count(f"{name}: max_output_tokens", max_output_tokens)
        self._limits = TokenLimits(
            name, context_window or provider.context_window, max_output_tokens, self._options
        )

    def __repr__(self) -> str:
        return f"ChatJudge({self.name!r})"

    @property
    def cost_policy(self) -> CostPolicy:
        return self._client.cost_policy

    def can_answer(self, rubric: Rubric) -> bool:
        return True

    async def answer(
        self, case: Case, questions: Sequence[Question]
    ) -> list[Answer | EvaluationError]:
        batching.check_question_count(self.name, len(questions))
        ask_batch = partial(batching.ask_with_splitting, case, partial(self._ask_batch, case))
        answers = await batching.ask_batches(self._pack_questions(questions), ask_batch)
        return [answers[question] for question in questions]

    def _pack_questions(self, questions: Sequence[Question]) -> list[list[Question]]:
        """Keep each batch's schema within the provider's size limit."""
        by_rubric: dict[Rubric, list[Question]] = {}
        for question in questions:
            by_rubric.setdefault(question.rubric, []).append(question)
        first_ids = {id(group[0]) for group in by_rubric.values()}
        # A rubric adds two properties, its section and its reason, to each batch that it is in.
        capacity = self._provider.max_schema_size - 2
        return batching.pack_batches(
            [*group for group in by_rubric.values()],
            lambda q: (1 + len(q.rubric.options) + 2 * (id(q) in first_ids)) / capacity,
        )

    async def _ask_batch(
        self, case: Case, questions: Sequence[Question]
    ) -> batching.Answers[Question]:
        prompt, user = JudgePrompt(questions), render_case(case, questions)
        if self._supports_schema:
            with suppress(UnsupportedSchemaError):
                text = await self._generate_text(prompt, user, prompt.build_schema())
                return prompt.parse_response(self.name, text)
        text = await self._generate_text(prompt, user, schema=None)
        self._supports_schema = False
        return prompt.parse_response(self.name, text)

    async def _generate_text(
        self, prompt: JudgePrompt, user: str, schema: JsonObject | None
    ) -> str:
        provider, system = self._provider, prompt.format_instructions()
        if needs_hint := not (provider.is_first_party and schema):
            system = f"{system}\n\n{prompt.format_schema_hint()}"
        # The hint differs between cases, so a cached copy would rarely be read.
        cache_system = not needs_hint and "cache_control" not in self._options
        text, model = f"{system} {user}", provider.request_model or self._model

        async def send_request(max_tokens: int) -> JsonObject:
            request = ChatRequest(model, system, user, schema, max_tokens, cache_system)
            body = _merge_options(provider.protocol.build_body(request), self._options)
            return await self._client.send_request(body, max_tokens)

        limit = self._limits.compute_output_limit(text, prompt.question_count)
        try:
            response = await send_request(limit)
        except ContextLengthError:
            # vLLM rejects a request if the prompt plus the output limit exceeds its window.
            minimum = self._limits.compute_output_limit(
                text, prompt.question_count, allow_reasoning=False
            )
            if provider.is_first_party or minimum == limit:
                raise
            response = await send_request(minimum)
        if not provider.is_first_party and (usage := provider.protocol.parse_usage(response)):
            self._limits.check_truncation(text, usage)
        return provider.protocol.parse_text(self.name, response)


def _resolve_provider(name: str, model: str, base_url: str | None) -> Provider:
    if name in CLOUD_PROVIDERS:
        return CLOUD_PROVIDERS[name](model, base_url)
    if name not in PROVIDERS and base_url is None:
        raise ConfigError(
            f"Unknown provider {name!r}. {suggest_name(name, [*PROVIDERS, *CLOUD_PROVIDERS])} "
            f"For another OpenAI-compatible server, use ChatJudge('{name}/{model}', base_url=...)."
        )
    provider = PROVIDERS.get(name, Provider())
    # Self-hosted vLLM and llama.cpp servers are often addressed as "openai/..." too.
    is_self_hosted = name == "openai" and not _OPENAI_MODEL.match(model)
    return replace(provider, is_first_party=False) if is_self_hosted else provider


def _merge_options(body: JsonObject, options: JsonObject) -> JsonObject:
    """Objects such as `output_config` contain both the user's options and the judge's fields."""
    shared = {
        key: options[key] | body[key] for key in _SHARED_OPTIONS & options.keys() & body.keys()
    }
    return options | body | shared


def _check_token_count(setting: str, value: int | None) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise ConfigError(f"{setting} must be a number of tokens, not {value!r}.")


def _validate_options(judge_name: str, options: Mapping[str, object] | None) -> JsonObject:
    try:
        copy: JsonObject = json.loads(json.dumps({**(options or {})}, sort_keys=True))
    except TypeError, ValueError:
        raise ConfigError(f"{judge_name}: options must be a dict of JSON values.") from None
    for key, value in copy.items():
        if key in _RESERVED_OPTIONS:
            raise ConfigError(
                f"{judge_name}: options cannot set {key!r}, which the judge sets itself. "
                "To limit the response, pass max_output_tokens=."
            )
        if key == "response_format" and value != {"type": "json_object"}:
            raise ConfigError(
                f'{judge_name}: response_format can only be {{"type": "json_object"}}.'
            )
        if key in _SHARED_OPTIONS and not isinstance(value, dict):
            raise ConfigError(f"{judge_name}: options[{key!r}] must be a dict, not {value!r}.")
    return copy
