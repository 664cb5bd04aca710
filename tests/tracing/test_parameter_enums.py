"""Code that names fields with deepeval's enums needs only the package's name changed."""

from evalr_tracing.metrics import ConversationalGEval, GEval, ToolCorrectness
from evalr_tracing.test_case import LLMTestCaseParams, ToolCallParams, TurnParams


def test_metrics_accept_every_enum_member():
    single = GEval("Tone", "Be kind.", evaluation_params=list(LLMTestCaseParams))
    multi = ConversationalGEval("Tone", "Be kind.", evaluation_params=list(TurnParams))
    tools = ToolCorrectness(evaluation_params=list(ToolCallParams))
    assert single.required_fields == tuple(LLMTestCaseParams)
    assert {"turns", "scenario", "chatbot_role"} < set(multi.required_fields)
    assert tuple(tools.evaluation_params) == ("input_parameters", "output")
