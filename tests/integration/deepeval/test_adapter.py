"""deepeval's own metric objects run in a collection. Their models are scripted and local."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from deepeval import metrics as deepeval_metrics
from deepeval.metrics.g_eval import Rubric
from deepeval.models import DeepEvalBaseLLM, OpenAIModel
from deepeval.test_case import MultiTurnParams, SingleTurnParams, ToolCallParams

from evalr_tracing import metrics as builtin_metrics
from evalr_tracing._cost.meter import CostMeter
from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._model.errors import ConfigError, EvaluationError
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.metrics.custom import to_metric
from evalr_tracing.test_case import LLMTestCase, RetrievedContextData, ToolCall
from evalr_tracing.testing import ScriptedJudge
from tests.support.scoring import build_conversation, run_metric, run_metrics

CASE = LLMTestCase(
    input="Where?",
    actual_output="Here.",
    expected_output="Here.",
    retrieval_context=[RetrievedContextData(context="It is here.")],
)
# Holds a key for each step of the metrics used here. deepeval picks the one it wants.
REPLY = json.dumps(
    {
        "statements": ["a", "b"],
        "verdicts": [{"verdict": "yes"}, {"verdict": "no", "reason": "off topic"}],
        "verdict": "yes",
        "steps": ["Read it."],
        "score": 8,
        "reason": "Ask ann.lee@gmail.com why.",
    }
)


class ScriptedModel(DeepEvalBaseLLM):
    def __init__(self, before_reply=lambda: None):
        self.before_reply = before_reply
        self.lock = threading.Lock()  # like a real client, it cannot be copied
        super().__init__()

    def load_model(self):
        return self

    def get_model_name(self):
        return "scripted"

    def generate(self, prompt):
        self.before_reply()
        return REPLY

    async def a_generate(self, prompt):
        return self.generate(prompt)


class LengthMetric(deepeval_metrics.BaseMetric):
    def __init__(self, max_length):
        self.limit, self.threshold, self.seen = max_length, 0.5, []

    def measure(self, test_case):
        self.seen.append(test_case)
        self.score = float(len(test_case.actual_output) <= self.limit) / len(self.seen)


class AsyncOnly(deepeval_metrics.BaseMetric):
    async def a_measure(self, test_case):
        self.score = 0.25


def test_single_turn_metric_keeps_score_threshold_and_reason(capfd):
    original = deepeval_metrics.AnswerRelevancyMetric(model=ScriptedModel(), threshold=0.7)
    result = run_metric(original, CASE)
    assert (result.name, result.value, result.passed) == ("answer_relevancy", 0.5, False)
    assert result.reason == "Ask [email address] why."
    assert original.score is None
    assert capfd.readouterr() == ("", "")


def test_multi_turn_metric_judges_a_conversation():
    original = deepeval_metrics.TurnRelevancyMetric(model=ScriptedModel())
    assert MetricCollection("Test", [original]).multi_turn
    assert run_metric(original, build_conversation("Hi", "Hello", "Where?", "Here")).value == 1


def test_g_eval_name_is_used_and_version_changes_with_criteria():
    def run_tone_metric(criteria):
        params = [SingleTurnParams.ACTUAL_OUTPUT]
        return run_metric(
            deepeval_metrics.GEval("Kind Tone", params, criteria, model=ScriptedModel()), CASE
        )

    assert (run_tone_metric("Kind.").name, run_tone_metric("Kind.").value) == ("kind_tone", 0.8)
    assert (
        run_tone_metric("Kind.").version
        == run_tone_metric("Kind.").version
        != run_tone_metric("Warm.").version
    )


def test_evaluations_run_concurrently_with_a_blocking_model():
    """Each model call blocks until the other evaluation makes its own."""
    barrier = threading.Barrier(2, timeout=20)
    collection = MetricCollection(
        "Test", [deepeval_metrics.AnswerRelevancyMetric(model=ScriptedModel(barrier.wait))]
    )

    async def evaluate_twice():
        return await asyncio.gather(
            *(run_collection(collection, CASE, ScriptedJudge()) for _ in "12")
        )

    assert [
        outcomes["answer_relevancy"][0].value for outcomes in asyncio.run(evaluate_twice())
    ] == [0.5, 0.5]


def test_user_subclass_is_copied_for_each_evaluation():
    original = LengthMetric(max_length=10)
    assert [run_metric(original, CASE).value for _ in "12"] == [1, 1]
    assert (to_metric(original).name, original.seen) == ("length", [])


def test_async_only_metric_without_threshold_runs():
    result = run_metric(AsyncOnly(), CASE)
    assert (result.value, result.passed) == (0.25, None)


def test_agent_metrics_receive_steps_and_tool_calls():
    steps = [ToolCall(name="find", input_parameters={"q": 1})] * 6
    metrics = [
        deepeval_metrics.AgentLoopDetectionMetric(),
        deepeval_metrics.ToolPermissionMetric(denied_tools=["find"]),
    ]
    outcomes = run_metrics(metrics, CASE.model_copy(update={"steps": steps, "tools_called": steps}))
    assert "find" in outcomes["agent_loop_detection"][0].reason
    assert outcomes["tool_permission"][0].passed is False


def test_failure_affects_no_other_metric():
    broken = deepeval_metrics.AnswerRelevancyMetric(model=ScriptedModel(lambda: 1 / 0))
    missing_context = deepeval_metrics.HallucinationMetric(model=ScriptedModel())
    outcomes = run_metrics([broken, missing_context, deepeval_metrics.ExactMatchMetric()], CASE)
    assert isinstance(outcomes["answer_relevancy"], EvaluationError)
    assert "context" in str(outcomes["hallucination"])
    assert outcomes["exact_match"][0].passed


def test_cost_is_unknown_for_a_custom_model_and_zero_without_a_model():
    unknown = deepeval_metrics.AnswerRelevancyMetric(model=ScriptedModel())
    for original, cost in [(unknown, None), (deepeval_metrics.ExactMatchMetric(), 0)]:
        with CostMeter() as meter:
            run_metric(original, CASE)
        assert meter.cost == cost
    assert to_metric(unknown).cost_policy.unpriced_models == ("scripted",)


class CompletionsHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": REPLY}
        reply = {
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def test_native_model_cost_is_recorded():
    with ThreadingHTTPServer(("127.0.0.1", 0), CompletionsHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        model = OpenAIModel(
            "own-model",
            api_key="none",
            base_url=f"http://127.0.0.1:{server.server_port}/v1",
            cost_per_input_token=0.001,
            cost_per_output_token=0.01,
        )
        try:
            with CostMeter() as meter:
                result = run_metric(deepeval_metrics.AnswerRelevancyMetric(model=model), CASE)
        finally:
            server.shutdown()
    assert (result.value, meter.cost) == (0.5, pytest.approx(3 * 0.2))


def test_metric_class_is_rejected():
    with pytest.raises(ConfigError, match="instance"):
        to_metric(deepeval_metrics.BiasMetric)


def test_builtin_metrics_accept_deepeval_enums_and_rubrics():
    levels = [
        Rubric(score_range=(6, 10), expected_outcome="right"),
        Rubric(score_range=(0, 5), expected_outcome="wrong"),
    ]
    metric = builtin_metrics.GEval(
        name="T", criteria="x", evaluation_params=[SingleTurnParams.INPUT], rubric=levels
    )
    assert (metric.required_fields, metric.rubrics[0].options) == (("input",), ("wrong", "right"))
    chat = builtin_metrics.ConversationalGEval(
        "T", criteria="x", evaluation_params=[MultiTurnParams.CONTENT]
    )
    assert chat.required_fields == ("turns",)
    tools = builtin_metrics.ToolCorrectness(evaluation_params=[ToolCallParams.OUTPUT])
    assert tools.evaluation_params == ("output",)
