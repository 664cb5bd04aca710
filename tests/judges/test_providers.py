"""Provider differences: JSON mode, content blocks, cloud URLs, prompt caching and rates."""

import json
import os

import genai_prices
import pytest

from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._cost.pricing import Usage
from evalr_tracing._model.errors import ConfigError
from evalr_tracing.judges import Answer, ChatJudge
from evalr_tracing.judges.remote.billing import Billing
from tests.support.judging import ALL_QUESTION_KINDS, RAG, ask_questions
from tests.support.model_server import ModelServer, Reply

GPT, OPUS = "openai/gpt-6-luna", "anthropic/claude-opus-5"
BEDROCK_CLAUDE = "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"
VERDICT = json.dumps({"true": {"why": "", "s1": True}})
VERTEX_PREFIX = "/v1/projects/shop/locations/global"


@pytest.fixture
def server(monkeypatch):
    """Also the endpoint of both clouds."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_")):
            monkeypatch.delenv(name)
    with ModelServer() as server:
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
        for name in ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "GOOGLE_VERTEX_BASE_URL"):
            monkeypatch.setenv(name, server.url.removesuffix("/v1"))
        yield server


def build_judge(server, model, **settings):
    if not model.startswith(("bedrock/", "vertex/")):
        settings["base_url"] = server.url
    return ChatJudge(model, api_key="key", **settings)


def ask_question(judge):
    return ask_questions(judge, RAG, ALL_QUESTION_KINDS[:1])[0]


def measure_attempt(judge):
    """Return the reserved and the actual cost of one request."""
    costs = []

    async def reserve(max_cost):
        return lambda cost: costs.append((max_cost, cost))

    with CostMeter(reserve):
        assert ask_question(judge) == Answer(True)
    return costs[-1]


def build_rejection(message, status=400):
    return Reply(status, {"error": {"message": message}})


@pytest.mark.parametrize(
    ("model", "rejection"),
    [
        ("deepseek/deepseek-chat", build_rejection("This response_format type is unavailable now")),
        (GPT, build_rejection("'response_format' of type 'json_schema' is not supported")),
        ("openrouter/a/b", build_rejection("No endpoints handle the requested parameters.", 404)),
        (OPUS, build_rejection("This model does not support output_config.format")),
        ("bedrock/a", Reply(400, {"message": "This model doesn't support the outputConfig field"})),
    ],
)
def test_schema_is_dropped_after_the_server_rejects_it(server, model, rejection):
    server.respond = lambda request: rejection if request.schema else Reply(content=VERDICT)
    judge = build_judge(server, model)
    assert [ask_question(judge), ask_question(judge)] == [Answer(True)] * 2
    assert [bool(request.schema) for request in server.requests] == [True, False, False]
    assert '"s1":true|false' in server.requests[-1].texts[0]


def test_schema_is_kept_if_json_mode_is_rejected_too(server):
    server.script(*[build_rejection("response_format is not supported")] * 2)
    judge = build_judge(server, "vllm/a")
    assert "does not support JSON output" in str(ask_question(judge))
    assert ask_question(judge) == Answer(True)
    assert [bool(request.schema) for request in server.requests] == [True, False, True]


def test_json_object_option_sends_no_schema(server):
    server.script(Reply(content=VERDICT))
    options = {"response_format": {"type": "json_object"}}
    assert ask_question(build_judge(server, "deepseek/a", options=options)) == Answer(True)
    assert [request.body["response_format"] for request in server.requests] == [*options.values()]


def test_mistral_content_list_is_joined_without_its_reasoning(server):
    reasoning = {"type": "thinking", "thinking": [{"type": "text", "text": "{}"}]}
    content = [reasoning, *({"type": "text", "text": t} for t in (VERDICT[:9], VERDICT[9:]))]
    server.script(Reply(edit=lambda body: body["choices"][0]["message"].update(content=content)))
    assert ask_question(build_judge(server, "mistral/magistral-medium-latest")) == Answer(True)


@pytest.mark.parametrize(
    ("model", "path", "request_model"),
    [
        (
            "vertex/gemini-3.8-flash",
            "/endpoints/openapi/chat/completions",
            "google/gemini-3.8-flash",
        ),
        ("vertex/meta/llama-4", "/endpoints/openapi/chat/completions", "meta/llama-4"),
        ("vertex/claude-opus-5@1", "/publishers/anthropic/models/claude-opus-5@1:rawPredict", None),
    ],
)
def test_vertex_path_depends_on_the_publisher(server, model, path, request_model):
    assert ask_question(build_judge(server, model)) == Answer(True)
    [request] = server.requests
    assert (request.path, request.body.get("model")) == (VERTEX_PREFIX + path, request_model)


def test_vertex_base_url_selects_project_and_location(server):
    base_url = f"{server.url}/projects/other/locations/eu"
    ask_question(ChatJudge("vertex/gemini-3.8-flash", base_url=base_url))
    assert server.requests[0].path.startswith("/v1/projects/other/locations/eu/endpoints/openapi/")


@pytest.mark.parametrize(
    "model", ["vertex/google/gemini-3.8-flash", "vertex/claude-a", "bedrock/a"]
)
def test_other_base_url_is_openai_compatible_and_gets_no_cloud_credentials(
    server, monkeypatch, model
):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "hunter2")
    assert ask_question(ChatJudge(model, base_url=server.url)) == Answer(True)
    [request] = server.requests
    assert (request.path, request.body["model"]) == (
        "/v1/chat/completions",
        model.partition("/")[2],
    )
    assert "authorization" not in request.headers


@pytest.mark.parametrize(
    ("model", "variable", "value"),
    [
        ("vertex/a", "GOOGLE_CLOUD_PROJECT", ""),
        ("vertex/a", "GOOGLE_CLOUD_LOCATION", "US Central"),
        ("bedrock/a", "AWS_REGION", ""),
        ("bedrock/a", "AWS_REGION", "Ireland"),
    ],
)
def test_missing_or_invalid_cloud_variable_is_named(server, monkeypatch, model, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=variable):
        build_judge(server, model)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(400, {"message": "Input is too long for requested model."}), "too long"),
        (Reply(403, {"message": "The security token is expired"}), "denied access"),
        (Reply(edit=lambda body: body.update(stopReason="max_tokens")), "truncated"),
        (Reply(edit=lambda body: body.update(stopReason="guardrail_intervened")), "refused"),
        (Reply(edit=lambda body: body.update(stopReason="content_filtered")), "refused"),
        (Reply(edit=lambda body: body.update(stopReason="malformed_model_output")), "no complete"),
    ],
)
def test_bedrock_error_names_its_cause(server, reply, cause):
    server.script(reply)
    assert cause in str(ask_question(build_judge(server, BEDROCK_CLAUDE)))


def test_bedrock_options_are_merged_and_reasoning_is_skipped(server):
    reasoning = {"reasoningContent": {"reasoningText": {"text": "{}"}}}
    server.script(
        Reply(edit=lambda body: body["output"]["message"]["content"].insert(0, reasoning))
    )
    options = {
        "inferenceConfig": {"temperature": 1, "maxTokens": 1},
        "additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 9000}},
    }
    assert ask_question(build_judge(server, BEDROCK_CLAUDE, options=options)) == Answer(True)
    assert server.requests[0].body["inferenceConfig"] == {"temperature": 1, "maxTokens": 9360}


@pytest.mark.parametrize(
    ("model", "options", "marker"),
    [
        (OPUS, {}, "cache_control"),
        ("vertex/claude-opus-5", {}, "cache_control"),
        (BEDROCK_CLAUDE, {}, "cachePoint"),
        (OPUS, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, None),
        ("bedrock/openai.gpt-oss-120b-1:0", {}, None),
    ],
)
def test_only_the_system_prompt_of_claude_is_marked_for_caching(server, model, options, marker):
    ask_question(build_judge(server, model, options=options))
    body = server.requests[0].body
    assert {key for block in body["system"] for key in block} - {"type", "text"} == {marker} - {
        None
    }
    assert "cache" not in str(body["messages"])


@pytest.mark.parametrize(
    ("model", "price_name"),
    [
        (BEDROCK_CLAUDE, BEDROCK_CLAUDE),
        ("vertex/google/gemini-3.8-flash", "google/gemini-3.8-flash"),
        ("vertex/claude-haiku-4-5@20251001", "google/claude-haiku-4-5"),
    ],
)
def test_cloud_model_is_billed_at_its_list_price(server, model, price_name):
    _, cost = measure_attempt(build_judge(server, model))
    assert 0 < cost == pytest.approx(server.list_cost(price_name))


def test_bedrock_cached_tokens_are_billed_at_their_own_rates(server):
    usage = {"inputTokens": 1, "cacheReadInputTokens": 10, "cacheWriteInputTokens": 4}
    server.script(Reply(edit=lambda body: body.update(usage=usage)))
    billed = genai_prices.Usage(input_tokens=15, cache_read_tokens=10, cache_write_tokens=4)
    price = genai_prices.calc_price(billed, BEDROCK_CLAUDE.partition("/")[2], provider_id="aws")
    _, cost = measure_attempt(build_judge(server, BEDROCK_CLAUDE))
    assert cost == pytest.approx(float(price.total_price))


@pytest.mark.parametrize(
    ("model", "options", "factor"),
    [
        (OPUS, {"speed": "fast"}, 2),
        (OPUS, {"inference_geo": "us"}, 1.1),
        (OPUS, {"speed": "fast", "inference_geo": "us"}, 2.2),
        (OPUS, {"speed": "standard", "inference_geo": "global", "service_tier": "auto"}, 1),
        (GPT, {"service_tier": "priority"}, 2),
        (GPT, {"service_tier": "flex"}, 0.5),
    ],
)
def test_option_that_changes_the_rates_scales_reservation_and_cost(server, model, options, factor):
    standard = measure_attempt(build_judge(server, model))
    modified = measure_attempt(build_judge(server, model, options=options))
    assert modified == pytest.approx([factor * cost for cost in standard], rel=0.02)


@pytest.mark.parametrize(
    ("model", "edit", "factor"),
    [
        (OPUS, lambda body: body["usage"].update(inference_geo="us"), 1.1),
        (OPUS, lambda body: body["usage"].update(inference_geo="not_available"), 1),
        (GPT, lambda body: body.update(service_tier="priority"), 2),
        (GPT, lambda body: body.update(service_tier="unlisted"), 1),
    ],
)
def test_account_default_in_a_response_is_charged_and_then_reserved(server, model, edit, factor):
    max_cost, cost = measure_attempt(build_judge(server, model))
    server.respond = lambda _: Reply(edit=edit)
    judge = build_judge(server, model)
    assert measure_attempt(judge) == pytest.approx((max_cost, factor * cost))
    assert measure_attempt(judge) == pytest.approx((factor * max_cost, factor * cost))


def test_downgraded_request_is_charged_standard_rates_and_still_reserves_priority(server):
    max_cost, cost = measure_attempt(build_judge(server, GPT))
    server.respond = lambda _: Reply(edit=lambda body: body.update(service_tier="default"))
    judge = build_judge(server, GPT, options={"service_tier": "priority"})
    for _ in range(2):
        assert measure_attempt(judge) == pytest.approx((2 * max_cost, cost), rel=0.02)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("anthropic/claude-haiku-4-5", {"speed": "fast"}),
        (OPUS, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}),
        (BEDROCK_CLAUDE, {"serviceTier": {"type": "priority"}}),
        (GPT, {"service_tier": "scale"}),
    ],
)
def test_option_without_a_list_price_makes_the_model_unpriced(server, model, options):
    assert build_judge(server, model).cost_policy.unpriced_models == ()
    assert build_judge(server, model, options=options).cost_policy.unpriced_models == (model,)
    priced = build_judge(server, model, options=options, price=(1, 1))
    assert measure_attempt(priced)[1] == pytest.approx(server.cost((1, 1)))


def test_vertex_region_costs_ten_percent_more(server, monkeypatch):
    standard = measure_attempt(build_judge(server, "vertex/claude-opus-5"))
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west1")
    regional = measure_attempt(build_judge(server, "vertex/claude-opus-5"))
    assert regional == pytest.approx([1.1 * cost for cost in standard])


def test_openai_regional_host_costs_ten_percent_more():
    """No request can be sent to these hosts, so this tests `Billing` directly."""
    standard, regional = (
        Billing(GPT, f"https://{host}/v1/chat/completions", None, lambda _: Usage(900, 50))
        for host in ("api.openai.com", "eu.api.openai.com")
    )
    assert regional.compute_cost({}, {}) == pytest.approx(1.1 * standard.compute_cost({}, {}))
    assert regional.compute_max_cost(9, 9) == pytest.approx(1.1 * standard.compute_max_cost(9, 9))
