"""Judge every answer of the OpenAI SDK, with no decorator.

pip install openai opentelemetry-instrumentation-genai-openai
"""

import os

from openai import OpenAI
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider

from evalr_tracing import MetricCollection, configure, flush, stats
from evalr_tracing.metrics import PIILeakage, Refusal

os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
trace.set_tracer_provider(TracerProvider())
OpenAIInstrumentor().instrument()

answers = MetricCollection("Answers", [PIILeakage(), Refusal()], when={"kind": "llm"})
configure(collections=[answers])

question = {"role": "user", "content": "Within how many days are refunds accepted?"}
reply = OpenAI().chat.completions.create(model="gpt-5.4-mini", messages=[question])
print(reply.choices[0].message.content)

flush()
print(f"{stats().scored} scores. Read them with: evalr-tracing scores")
