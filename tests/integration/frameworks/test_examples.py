from collections import Counter
from pathlib import Path

import pytest

from tests.support.app import read_failure_reasons, read_table_rows
from tests.support.shop_model import ANSWER

EXAMPLES = Path(__file__).parents[3] / "examples"
SCORES = {
    "openai_sdk": {"pii_leakage": 1, "refusal": 1},
    "pydantic_ai_agent": {"faithfulness": 2, "agent_loop_detection": 2, "turn_faithfulness": 1},
    "langgraph_agent": {"faithfulness": 1, "tool_permission": 1},
}


@pytest.mark.parametrize("example", SCORES)
def test_example_is_judged_with_no_decorator(example, python):
    assert ANSWER in python((EXAMPLES / f"{example}.py").read_text()).stdout
    passed = Counter(score["name"] for score in read_table_rows("scores") if score["passed"])
    assert SCORES[example].items() <= passed.items()
    assert read_failure_reasons() == []
