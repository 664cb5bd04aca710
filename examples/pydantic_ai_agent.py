"""Judge each run of a Pydantic AI agent, and then its conversation.

pip install "pydantic-ai-slim[openai]"
"""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent

from evalr_tracing import MetricCollection, configure, evaluate_thread, flush
from evalr_tracing.metrics import AgentLoopDetection, Faithfulness

trace.set_tracer_provider(TracerProvider())
Agent.instrument_all()

runs = MetricCollection("Runs", [Faithfulness(), AgentLoopDetection()], when={"kind": "agent"})
configure(collections=[runs])

agent = Agent("openai-chat:gpt-5.4-mini", name="support", instructions="Answer from the policy.")


@agent.tool_plain
def search_policy(topic: str) -> list[str]:
    """Find what the shop's policy says about a topic."""
    return ["Refunds are accepted within 30 days of delivery."]


history = []
for question in ("Are refunds accepted?", "Within how many days of delivery?"):
    result = agent.run_sync(question, message_history=history, conversation_id="chat-1")
    history = result.all_messages()
    print(result.output)

for score in evaluate_thread("chat-1", "conversation").result().scores:
    print(f"{score.name} = {score.value:.2f}")
flush()
