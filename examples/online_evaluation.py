"""Judge a support bot's replies with typed verdicts. It needs no API key and no network.

A rule evaluates the clear cases and hands off the others to a second evaluator. With real models,
the two would be a `DecisionEvaluator` and a `DspyJudge`: see docs/online.md.
"""

import asyncio

from pydantic import BaseModel, Field

from evalr_tracing import Fallback, FunctionEvaluator, HandOff
from evalr_tracing.online import Budget, OnlineEvaluation


class Thread(BaseModel):
    request: str
    reply: str


class Helpfulness(BaseModel):
    """Whether the reply helps the customer."""

    rating: int = Field(ge=1, le=5)
    resolved: bool
    reason: str | None = None


def detect_apology(thread: Thread) -> Helpfulness:
    if not thread.reply.startswith("Sorry"):
        raise HandOff
    return Helpfulness(rating=1, resolved=False, reason="It only apologises.")


def rate_specificity(thread: Thread) -> Helpfulness:
    is_specific = any(character.isdigit() for character in thread.reply)
    return Helpfulness(rating=5 if is_specific else 3, resolved=is_specific)


class PrintSink:
    def record(self, scores):
        for score in scores:
            print(f"{score.subject}  {score.name} = {score.value!r}  (by {score.evaluator})")


async def main() -> None:
    helpfulness = Fallback(
        FunctionEvaluator(detect_apology, verdict_type=Helpfulness),
        FunctionEvaluator(rate_specificity, verdict_type=Helpfulness),
    )
    online = OnlineEvaluation(
        [helpfulness], budget=Budget(max_evaluations=1000), sinks=[PrintSink()]
    )
    replies = ["It arrives on 6 May.", "Sorry, I cannot help.", "It is on its way."]
    for number, reply in enumerate(replies, 1):
        online.submit(Thread(request="Where is my order?", reply=reply), key=f"turn-{number}")

    results = await online.drain()
    resolved = [verdict.value.resolved for result in results for verdict in result.verdicts]
    print(f"Resolved: {sum(resolved)} of {len(resolved)}")


if __name__ == "__main__":
    asyncio.run(main())
