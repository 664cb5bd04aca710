"""The column names that a data file may use."""

import re
from functools import lru_cache

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase

# RAGAS's column names, from 0.2 and from 0.1, and the test case field of each.
RAGAS_COLUMNS = {
    "user_input": "input",
    "response": "actual_output",
    "retrieved_contexts": "retrieval_context",
    "reference": "expected_output",
    "reference_contexts": "context",
    "reference_tool_calls": "expected_tools",
    "question": "input",
    "answer": "actual_output",
    "contexts": "retrieval_context",
    "ground_truth": "expected_output",
}
# The other names in `RAGAS_COLUMNS` are too generic to identify a file as RAGAS's.
RAGAS_MARKERS = {"user_input", "retrieved_contexts", "contexts"}
CONTENT_COLUMNS = {"input", "actual_output", "retrieval_context", "turns", "tools_called", "steps"}

_COLUMN_BY_KEY = {
    name.replace("_", ""): name
    for name in (
        *("id", "label", *LLMTestCase.model_fields, *ConversationalTestCase.model_fields),
        *("source_file", "custom_column_key_values", "additional_metadata"),  # deepeval's
        *RAGAS_COLUMNS,
    )
}


@lru_cache(maxsize=256)
def resolve_column(heading: str) -> str | None:
    """Map `Actual Output`, `actualOutput` or `actual-output` to `actual_output`, if it is known."""
    return _COLUMN_BY_KEY.get(re.sub(r"[\W_]", "", heading).casefold())
