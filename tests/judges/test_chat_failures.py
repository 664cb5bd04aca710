"""Error handling, retries, the circuit breaker and the cost of each attempt of a remote judge."""

import asyncio
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import genai_prices
import pytest

from evalr_tracing._cost.calls import ask_judge
from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._cost.pricing import Usage, find_list_price
from evalr_tracing._model.errors import BudgetExceededError, EvaluationError, JudgeUnavailableError
from evalr_tracing.judges import Answer, ChatJudge
from tests.support.judge_clock import clock as clock
from tests.support.judging import ALL_QUESTION_KINDS, RAG
from tests.support.model_server import HANG, ModelServer, Reply, get_refusing_url

GPT, CLAUDE = "openai/gpt-6-luna", "anthropic/claude-haiku-4-5"
SHORT_RETRY_AFTER = {"retry-after-ms": "1"}
PRICE = (1.0, 4.0)
YES = Answer(True)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


async def ask_question_async(judge):
    return (await ask_judge(judge, RAG, ALL_QUESTION_KINDS[:1]))[0]


def ask_question(judge):
    return asyncio.run(ask_question_async(judge))


def build_error(status, headers=None, **fields):
    return Reply(status, {"error": {"message": RAG.input, **fields}}, headers=headers or {})


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (build_error(429, code="insufficient_quota"), "out of credit"),
        (build_error(429, type="project_spend_limit_exceeded"), "out of credit"),
        (build_error(429, details={"error_code": "enforced_spend_limit_reached"}), "out of credit"),
        (build_error(400, message="Your credit balance is too low"), "out of credit"),
        (build_error(422, type="budget_exceeded"), "out of credit"),
        (build_error(429, type="budget_exceeded"), "out of credit"),
        (build_error(402), "out of credit"),
        (build_error(200, code=402), "out of credit"),
        (Reply(body={"choices": [{"error": {"code": 402}}]}), "out of credit"),
        (build_error(401), "denied access"),
        (Reply(400, [{"error": {"message": "Please pass a valid API key"}}]), "denied access"),
        (build_error(404, code="model_not_found"), "model name"),
        (Reply(307, headers={"location": "/elsewhere"}), "base_url"),
        (build_error(400, code="content_filter"), "content filter"),
        (
            build_error(403, metadata={"reasons": ["hate"], "flagged_input": RAG.input}),
            "content filter",
        ),
        (build_error(400, message="The compiled grammar is too large"), "schema is too large"),
        (build_error(400, code="context_length_exceeded"), "too long"),
        (
            build_error(429, code="rate_limit_exceeded", message="Request too large for it"),
            "too long",
        ),
        (build_error(400, message="prompt is too long: 9 tokens"), "too long"),
        (build_error(400, message=f"Bad response_format: {RAG.input}"), "this response_format"),
        (Reply(422, {"detail": [{"input": RAG.input}]}), "rejected the request"),
        (build_error(500, {"x-should-retry": "false"}), "HTTP 500"),
        (Reply(body=b"<html>\xff"), "not a JSON object"),
        (Reply(body=b"0" * 9_000_000), "too large"),
        (Reply(body={"choices": "none", "usage": 3}), "no complete message"),
    ],
)
def test_permanent_error_is_not_retried_and_quotes_no_judged_text(server, reply, cause):
    judge = ChatJudge(GPT, base_url=server.url)
    server.script(reply)
    outcome = ask_question(judge)
    assert cause in str(outcome)
    assert RAG.input not in str(outcome)
    assert not isinstance(outcome, JudgeUnavailableError)
    assert len(server.requests) == 1
    assert ask_question(judge) == YES


@pytest.mark.parametrize(
    "reply",
    [
        *(build_error(status, SHORT_RETRY_AFTER) for status in (408, 409, 429, 500, 503, 529)),
        build_error(200, SHORT_RETRY_AFTER, code=502),
        build_error(402, {"retry-after": "0.01"}),
        build_error(402, SHORT_RETRY_AFTER, metadata={"reason": "in_flight_budget_exhausted"}),
        Reply(body={"choices": [{"finish_reason": "error", "error": {"code": 502}}]}),
        Reply(body={"choices": [{"finish_reason": "insufficient_system_resource"}]}),
        build_error(400, SHORT_RETRY_AFTER | {"x-should-retry": "true"}),
        build_error(429, {"retry-after": "nan"}),
        Reply(drop=True),
    ],
)
def test_transient_error_is_retried(server, reply):
    server.script(reply)
    assert ask_question(ChatJudge(GPT, base_url=server.url)) == YES
    assert len(server.requests) == 2


def test_short_retry_after_delays_the_retry(server):
    times = []
    server.respond = lambda _: times.append(time.monotonic())
    server.script(Reply(429, headers={"retry-after": "0.4"}))
    started_at = time.monotonic()
    assert ask_question(ChatJudge(GPT, base_url=server.url)) == YES
    assert times[0] - started_at >= 0.4


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (build_error(429, {"retry-after": "90"}), 90),
        (build_error(402, {"retry-after": "120"}), 120),
        (build_error(429, {"retry-after": "1", "retry-after-ms": "20000"}), 20),
        (build_error(429, {"retry-after": "inf"}), 3600),
        (Reply(429, [{"error": {"details": [{"retryDelay": "14s"}]}}]), 14),
        (build_error(429, details=[{"violations": [{"quotaId": "RequestsPerDay"}]}]), 3600),
    ],
)
def test_long_retry_after_opens_the_circuit_for_all_cases(server, reply, seconds):
    judge = ChatJudge(GPT, base_url=server.url)
    server.script(reply)
    first, second = ask_question(judge), ask_question(judge)
    assert (first.attempted, second.attempted) == (True, False)
    assert [first.retry_after, second.retry_after] == pytest.approx([seconds] * 2, abs=0.01)
    assert len(server.requests) == 1


def test_retry_after_accepts_an_http_date(server):
    until = int(time.time()) + 600
    server.script(build_error(503, {"retry-after": formatdate(until, usegmt=True)}))
    delay = ask_question(ChatJudge(GPT, base_url=server.url)).retry_after
    assert until - time.time() - 0.01 <= delay <= 600


def test_open_interval_doubles_up_to_30_seconds_and_resets_on_success(server, clock):
    judge = ChatJudge(GPT, base_url=server.url)
    delays = []
    for is_down in [True] * 7 + [False, True]:
        server.script(*[build_error(500, SHORT_RETRY_AFTER)] * 3 * is_down)
        delays.append(round(getattr(ask_question(judge), "retry_after", 0)))
        clock.offset += 31
    assert delays == [1, 2, 4, 8, 16, 30, 30, 0, 1]
    assert len(server.requests) == 8 * 3 + 1


def test_concurrent_failures_open_the_circuit_once_and_one_request_probes(server, clock):
    judge = ChatJudge(GPT, base_url=server.url)

    async def ask_concurrently():
        return await asyncio.gather(*(ask_question_async(judge) for _ in range(8)))

    server.respond = lambda _: build_error(500, SHORT_RETRY_AFTER)
    assert {round(outcome.retry_after) for outcome in asyncio.run(ask_concurrently())} == {1}
    server.respond, clock.offset = None, 2
    probe, *others = asyncio.run(ask_concurrently())
    assert probe == YES
    assert [outcome.attempted for outcome in others] == [False] * 7
    assert asyncio.run(ask_concurrently()) == [YES] * 8


def test_late_response_does_not_shorten_retry_after(server):
    judge = ChatJudge(GPT, base_url=server.url)
    circuit_opened = threading.Event()

    def respond(_):
        circuit_opened.wait(60)

    async def ask_and_signal():
        outcome = await ask_question_async(judge)
        circuit_opened.set()
        return outcome

    async def ask_two_cases():
        return await asyncio.gather(ask_and_signal(), ask_and_signal())

    server.script(build_error(429, {"retry-after": "90"}))
    server.respond = respond
    assert YES in asyncio.run(ask_two_cases())
    assert not ask_question(judge).attempted


def test_one_failing_case_does_not_open_the_circuit(server):
    judge = ChatJudge(GPT, base_url=server.url)
    poison = RAG.model_copy(update={"input": "poison"})
    valid_case_done = threading.Event()

    def respond(request):
        if "poison" not in request.texts[1]:
            return None
        valid_case_done.wait(60)
        return Reply(500)

    async def ask_valid_case():
        await ask_question_async(judge)
        valid_case_done.set()

    async def ask_two_cases():
        return await asyncio.gather(ask_judge(judge, poison, ALL_QUESTION_KINDS), ask_valid_case())

    server.respond = respond
    assert asyncio.run(ask_two_cases())[0][0].attempted
    assert ask_question(judge) == YES


@pytest.mark.parametrize(
    ("status", "is_counted"), [(500, True), (429, False), (503, False), (529, False)]
)
def test_failed_probe_counts_as_an_attempt_unless_the_error_is_server_wide(
    server, clock, status, is_counted
):
    judge = ChatJudge(GPT, base_url=server.url)
    server.respond = lambda _: build_error(status, SHORT_RETRY_AFTER)
    attempted = []
    for clock.offset in (0, 60, 120, 7 * 3600):
        attempted.append(ask_question(judge).attempted)
    assert attempted == [True, is_counted, is_counted, True]


def test_timeout_is_not_retried(server, monkeypatch):
    # With the real clock, the first attempt consumes the retry window.
    monkeypatch.setattr("evalr_tracing.judges.remote.retries.time", time)
    server.respond = lambda _: HANG
    judge = ChatJudge(GPT, base_url=server.url, timeout=0.3)
    assert len(record_costs(judge)) == 1
    outcome = ask_question(judge)
    assert isinstance(outcome, JudgeUnavailableError)
    assert "no response within timeout=0.3 s" in str(outcome)


def test_cancelled_request_opens_the_circuit_temporarily(server, clock):
    judge = ChatJudge(GPT, base_url=server.url)

    async def cancel_request():
        request_count = len(server.requests)
        task = asyncio.create_task(ask_question_async(judge))
        while len(server.requests) == request_count:
            await asyncio.sleep(0.005)
        task.cancel()

    for _ in ("request", "probe"):
        server.script(HANG)
        asyncio.run(cancel_request())
        assert not ask_question(judge).attempted
        clock.offset += 3
    assert ask_question(judge) == YES


def test_sixty_four_requests_run_concurrently():
    barrier = threading.Barrier(64, timeout=90)

    def respond(_):
        barrier.wait()

    async def ask_concurrently(judge):
        return await asyncio.gather(*(ask_question_async(judge) for _ in range(64)))

    with ModelServer(respond=respond) as server:
        assert (
            asyncio.run(ask_concurrently(ChatJudge(GPT, base_url=server.url, timeout=90)))
            == [YES] * 64
        )


def test_imports_are_lazy_and_each_loop_closes_its_connections(server):
    program = f"""
import gc, sys
from evalr_tracing.judges import ChatJudge
from tests.support.judging import ALL_QUESTION_KINDS, RAG, ask_questions
judge = ChatJudge({GPT!r}, base_url={server.url!r}, price=(1, 1))
assert not {{"httpx2", "genai_prices"}} & sys.modules.keys()
for _ in range(2):
    assert ask_questions(judge, RAG, ALL_QUESTION_KINDS)[0].value
gc.collect()
"""
    process = subprocess.run(
        [sys.executable, "-Xdev", "-c", program], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "ResourceWarning" not in process.stderr


def record_costs(judge):
    """Return the reserved and the actual cost of each attempt."""
    entries = []

    async def reserve(max_cost):
        return lambda cost: entries.append((max_cost, cost))

    with CostMeter(reserve):
        ask_question(judge)
    return entries


@pytest.mark.parametrize(
    "reply",
    [
        Reply(),
        Reply(content="garbage"),
        Reply(edit=lambda body: body["choices"][0].update(finish_reason="length")),
    ],
)
def test_response_is_charged_its_usage_even_if_invalid(server, reply):
    server.script(reply)
    [(reserved, cost)] = record_costs(ChatJudge(GPT, base_url=server.url, price=PRICE))
    assert 0 < cost == pytest.approx(server.cost(PRICE))
    request = server.requests[0]
    assert reserved >= (request.size * 1 + request.body["max_completion_tokens"] * 4) / 1e6


@pytest.mark.parametrize(
    ("reply", "cost_fraction"),
    [
        (build_error(429, SHORT_RETRY_AFTER), 0),
        (build_error(500, SHORT_RETRY_AFTER), 0),
        (build_error(401), 0),
        (build_error(504, SHORT_RETRY_AFTER), 1),
        (Reply(drop=True), 1),
        (Reply(body=b"garbage"), 1),
        (Reply(edit=lambda body: body.pop("usage")), 1),
        (Reply(edit=lambda body: body.update(usage={"prompt_tokens": 0})), 1),
    ],
)
def test_rejection_is_free_and_unknown_outcome_costs_the_reservation(server, reply, cost_fraction):
    server.script(reply)
    reserved, cost = record_costs(ChatJudge(GPT, base_url=server.url, price=PRICE))[0]
    assert cost == reserved * cost_fraction


def test_connection_failure_is_free():
    with get_refusing_url() as url:
        judge = ChatJudge(GPT, base_url=url, price=PRICE)
        assert [cost for _, cost in record_costs(judge)] == [0, 0, 0]
        assert "connection failed" in str(ask_question(judge))


@pytest.mark.parametrize(
    ("model", "usage", "billed"),
    [
        (
            GPT,
            {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": None},
            {"input_tokens": 100, "output_tokens": 10},
        ),
        (
            GPT,
            {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 80}},
            {"input_tokens": 100, "cache_read_tokens": 80},
        ),
        (
            CLAUDE,
            {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 4},
            {"input_tokens": 15, "cache_read_tokens": 10, "cache_write_tokens": 4},
        ),
        (
            "gemini/gemini-2.5-pro",
            {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 150},
            {"input_tokens": 100, "output_tokens": 50},
        ),
    ],
)
def test_usage_is_parsed_by_each_providers_rules(server, model, usage, billed):
    server.script(Reply(edit=lambda body: body.update(usage=usage)))
    [(_, cost)] = record_costs(ChatJudge(model, base_url=server.url))
    list_price = genai_prices.calc_price(genai_prices.Usage(**billed), model.partition("/")[2])
    assert 0 < cost == pytest.approx(float(list_price.total_price))


@pytest.mark.parametrize(("price", "cost"), [(None, 0.002), (PRICE, 0.0001)])
def test_openrouter_reported_cost_applies_unless_price_is_set(server, price, cost):
    server.script(Reply(edit=lambda body: body.update(usage={"prompt_tokens": 100, "cost": 0.002})))
    assert record_costs(ChatJudge("openrouter/a/b", base_url=server.url, price=price))[0][1] == cost


@pytest.mark.parametrize(
    ("is_byok", "fee", "cost"), [(True, 1, 21), (True, 0, 20), (False, 20, 20)]
)
def test_openrouter_byok_cost_is_fee_plus_upstream_cost(server, is_byok, fee, cost):
    usage = {"cost": fee, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": 20}}
    server.script(Reply(edit=lambda body: body["usage"].update(usage)))
    assert record_costs(ChatJudge("openrouter/a/b", base_url=server.url))[0][1] == cost


def test_unpriced_model_has_unknown_cost_unless_the_proxy_reports_it(server):
    judge = ChatJudge("vllm/gpt-4o", base_url=server.url)
    server.script(*(Reply(headers={"x-litellm-response-cost": cost}) for cost in ("0.5", "0.0")))
    assert judge.cost_policy.unpriced_models == ("vllm/gpt-4o",)
    assert [record_costs(judge)[0] for _ in range(3)] == [(None, 0.5), (None, None), (None, None)]
    assert (
        ChatJudge("vllm/gpt-4o", base_url=server.url, price=(0, 0)).cost_policy.unpriced_models
        == ()
    )
    assert ChatJudge(GPT, base_url=server.url).cost_policy.unpriced_models == ()


def test_budget_is_mostly_used_and_never_exceeded(server):
    judge, spent = ChatJudge(GPT, base_url=server.url, price=(0.25, 2)), []
    usage = {"prompt_tokens": 400, "completion_tokens": 1000}
    server.respond = lambda _: Reply(edit=lambda body: body.update(usage=usage))

    async def reserve(max_cost):
        if sum(spent) + max_cost > 0.06:
            raise BudgetExceededError("Spent.")
        return spent.append

    async def exhaust_budget():
        while not isinstance(outcome := await ask_question_async(judge), EvaluationError):
            pass
        return outcome

    with CostMeter(reserve):
        assert isinstance(asyncio.run(exhaust_budget()), BudgetExceededError)
    assert 0.7 * 0.06 <= sum(spent) <= 0.06
    assert len(server.requests) == len(spent)


@pytest.mark.parametrize("model", [GPT, "anthropic:claude-sonnet-4-5", "openai/gpt-4o"])
@pytest.mark.parametrize("size", [100, 300_000])
def test_usage_cost_never_exceeds_max_cost(model, size):
    price = find_list_price(model)
    usages = [Usage(size, 50), Usage(size, 50, size, 0), Usage(size, 50, 0, size)]
    assert max(map(price.compute_cost, usages)) <= price.compute_max_cost(size, 50)
