"""DecisionJudge on Jev's protocol and on OpenAI's Decisions."""

import asyncio
import json

import pytest

from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._model.errors import ConfigError, EvaluationError, JudgeUnavailableError
from evalr_tracing._runtime.judge_registry import resolve_judge
from evalr_tracing.judges import Answer, DecisionJudge
from evalr_tracing.judges.decision.protocols import DecisionQuestion
from evalr_tracing.metrics import ContextualRelevancy, Faithfulness, GEval, Toxicity
from tests.support.judge_clock import clock as clock
from tests.support.judging import ALL_QUESTION_KINDS, RAG, ask_questions, run_metrics
from tests.support.model_server import ModelServer, Reply

JEV, LUNA = "typesafe/jev-latest", "openai-decisions/gpt-6-luna"
QUESTIONS = {
    "done": DecisionQuestion("yes_no", {"question": "Is it done?"}),
    "mood": DecisionQuestion("choice", {"question": "Which mood?"}, ("cold", "warm")),
    "help": DecisionQuestion("rating", {"question": "How helpful?"}, ("poor", "good")),
}
for_each_model = pytest.mark.parametrize("model", [JEV, LUNA])


@pytest.fixture
def server():
    with ModelServer(probability=0.75) as server:
        yield server


def build_judge(server, model=JEV):
    return DecisionJudge(model, base_url=server.url)


def ask_decision_model(server, model, questions=QUESTIONS):
    return asyncio.run(build_judge(server, model).ask_questions("The state.", questions))


@for_each_model
def test_collection_uses_one_request_and_scores_have_confidence(server, model):
    results = run_metrics(
        build_judge(server, model), RAG, [Faithfulness(), Toxicity(), GEval("Tone", "Kind")]
    )
    assert len(server.requests) == 1
    assert [(f.passed, f.confidence) for f in results.values()] == [
        (True, 0.75),
        (False, 0.75),
        (True, pytest.approx(0.6875)),
    ]


@for_each_model
@pytest.mark.parametrize(
    ("probability", "expected"), [(0.75, Answer(True, 0.75)), (0, Answer(False, 1))]
)
def test_yes_no_answer_has_the_probability_of_its_value(server, model, probability, expected):
    server.probability = probability
    assert ask_decision_model(server, model)["done"] == expected


@for_each_model
def test_choice_and_rating_have_the_reported_confidence(server, model):
    answers = ask_decision_model(server, model)
    assert (answers["mood"], answers["help"]) == (Answer("warm", 0.5), Answer(0.75, 0.5))


def test_jev_request_matches_its_wire_format(server, monkeypatch):
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("TYPESAFE_API_KEY", "key")
    asyncio.run(DecisionJudge("typesafe:jev-latest").ask_questions("The state.", QUESTIONS))
    [request] = server.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/systemone", "Bearer key")
    assert request.body == {
        "model": "jev-latest",
        "state": "The state.",
        "questions": {
            "done": {"type": "noul", "instructions": {"question": "Is it done?"}},
            "mood": {
                "type": "choice",
                "instructions": {"question": "Which mood?"},
                "criteria": {"cold": None, "warm": None},
            },
            "help": {
                "type": "score",
                "instructions": {"question": "How helpful?"},
                "criteria": ["poor", "good"],
            },
        },
    }


@for_each_model
def test_instructions_contain_no_judged_text(server, model):
    run_metrics(build_judge(server, model), RAG, [Faithfulness()])
    body = server.requests[0].body
    assert "sentence s2 of actual_output" in str(body["questions"])
    assert "free month" not in str(body["questions"])
    assert "free month" in json.loads(body.get("state") or body["input"])["actual_output"]["s2"]


@pytest.mark.parametrize(
    ("name", "invalid"),
    [
        *(("done", {"noul": p}) for p in (1.1, -0.1, "0.9", True, None, float("nan"))),
        ("done", None),
        ("done", {"choice": "warm", "confidence": 1}),
        ("mood", {"choice": "hot", "confidence": 1}),
        ("mood", {"choice": "warm", "confidence": 2}),
        ("help", {"score": 1.5, "confidence": 1}),
    ],
)
def test_invalid_answer_fails_only_its_own_question(server, name, invalid):
    server.script(Reply(edit=lambda body: body["answers"].update({name: invalid})))
    answers = ask_decision_model(server, JEV)
    assert [key for key, answer in answers.items() if isinstance(answer, EvaluationError)] == [name]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda answers: answers.pop(0), "unanswered"),
        (lambda answers: answers[0].update(type="refusal", name=None), "refused"),
    ],
)
def test_missing_or_refused_openai_answer_does_not_shift_the_others(server, edit, cause):
    server.script(Reply(edit=lambda body: edit(body["answers"])))
    answers = ask_decision_model(server, LUNA)
    assert cause in str(answers["done"])
    assert (answers["mood"].value, answers["help"].value) == ("warm", 0.75)


def test_questions_over_the_limit_are_split_into_batches(server):
    questions = {f"q{n}": DecisionQuestion("yes_no", {"question": "Is it?"}) for n in range(450)}
    assert ask_decision_model(server, LUNA, questions) == dict.fromkeys(
        questions, Answer(True, 0.75)
    )
    assert sorted(len(request.body["questions"]) for request in server.requests) == [50, 200, 200]


def test_long_questions_are_batched_and_a_failed_batch_affects_no_other(server):
    server.script(Reply(400))
    answers = ask_decision_model(
        server,
        JEV,
        {f"q{n}": DecisionQuestion("yes_no", {"question": "word " * 9000}) for n in range(6)},
    )
    assert [len(request.body["questions"]) for request in server.requests] == [2, 2, 2]
    assert sum(isinstance(answer, Answer) for answer in answers.values()) == 4


def test_unsupported_question_is_not_sent(server):
    levels = tuple(map(str, range(11)))
    answers = ask_decision_model(
        server,
        JEV,
        QUESTIONS | {"fine": DecisionQuestion("rating", {"question": "How fine?"}, levels)},
    )
    assert "2 to 10 rating levels" in str(answers["fine"])
    assert server.requests[0].body["questions"].keys() == QUESTIONS.keys()
    assert not build_judge(server).can_answer(GEval("Fine", "Fine", rubric=levels).rubrics[0])


def test_long_case_is_split_and_only_indivisible_questions_fail(server):
    too_long = Reply(400, {"detail": {"error_type": "max_tokens_exceeded"}})
    server.respond = lambda request: too_long if request.size > 20_000 else None
    case = RAG.model_copy(update={"retrieval_context": ["word " * 1500] * 4})
    results = run_metrics(build_judge(server), case, [Faithfulness(), ContextualRelevancy()])
    assert "too long" in str(results["faithfulness"])
    assert results["contextual_relevancy"].passed


def test_billing_error_is_not_retried_and_rate_limit_opens_the_circuit(server):
    jev = build_judge(server)
    server.script(
        Reply(402, {"detail": {"error_type": "billing_error"}}),
        Reply(429, headers={"retry-after": "60"}),
    )
    billing, limited, circuit_open = (
        ask_questions(jev, RAG, ALL_QUESTION_KINDS)[0] for _ in range(3)
    )
    assert "out of credit" in str(billing)
    assert isinstance(limited, JudgeUnavailableError)
    assert not circuit_open.attempted
    assert len(server.requests) == 2


@for_each_model
def test_usage_is_billed_at_list_price(server, model):
    with CostMeter() as meter:
        ask_decision_model(server, model)
    assert 0 < meter.cost == pytest.approx(server.list_cost(model))
    assert build_judge(server, model).cost_policy.unpriced_models == ()


@pytest.mark.parametrize(
    ("model", "cause"), [(JEV, "Set TYPESAFE_API_KEY"), ("openai/gpt-6-luna", "use ChatJudge")]
)
def test_invalid_setting_raises_config_error(monkeypatch, model, cause):
    for variable in ("TYPESAFE_API_KEY", "TYPESAFE_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(ConfigError, match=cause):
        DecisionJudge(model)


@for_each_model
def test_settings_table_builds_a_decision_judge(server, model):
    judge = resolve_judge({"model": model, "base_url": server.url, "timeout": 60})
    assert isinstance(judge, DecisionJudge)
    assert ask_questions(judge, RAG, ALL_QUESTION_KINDS)[0] == Answer(True, 0.75)
    with pytest.raises(ConfigError, match="no option 'context_window'"):
        resolve_judge({"model": model, "context_window": 8000})
