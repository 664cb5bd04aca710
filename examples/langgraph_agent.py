"""Judge each run of a LangGraph agent that OpenInference traces.

pip install langchain langchain-openai openinference-instrumentation-langchain
"""

from langchain.agents import create_agent
from langchain.tools import tool
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from evalr_tracing import MetricCollection, configure, flush, stats
from evalr_tracing.metrics import Faithfulness, ToolPermission

trace.set_tracer_provider(TracerProvider())
LangChainInstrumentor().instrument()

metrics = [Faithfulness(), ToolPermission(allowed_tools=["search_policy"])]
configure(collections=[MetricCollection("Runs", metrics, when={"name": "support"})])


@tool
def search_policy(topic: str) -> str:
    """Find what the shop's policy says about a topic."""
    return "Refunds are accepted within 30 days of delivery."


agent = create_agent("openai:gpt-5.4-mini", [search_policy], name="support")
state = agent.invoke(
    {"messages": [("user", "Are refunds accepted?")]}, {"configurable": {"thread_id": "chat-1"}}
)
print(state["messages"][-1].text)

flush()
print(f"{stats().scored} scores. Read them with: evalr-tracing scores")
