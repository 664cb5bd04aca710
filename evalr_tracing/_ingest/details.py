"""The details of a span that are derived off the application's thread: cost and reasoning."""

from functools import lru_cache

from evalr_tracing._cost.pricing import Price, Usage, find_list_price
from evalr_tracing._ingest.messages import extract_reasoning
from evalr_tracing._model.records import TOKEN_KEYS, Fields, SpanRecord, TraceRecord

_SELF_HOSTED_PROVIDERS = ("ollama", "vllm")  # a hosted model of the same name has another price


def complete_details(record: SpanRecord, trace: TraceRecord | None = None) -> Fields:
    """`record.details`, plus the list-price `cost` and the `reasoning`, each only if it is known.

    The first price lookup loads the price list, so no application thread may call this.
    """
    details = dict(record.details or {})
    if "input_tokens" in details and "cost" not in details:
        # Some prices have tiers by request size, so each call of a stream is priced by itself.
        costs = [_compute_cost(details, call) for call in details.get("model_calls", [details])]
        if None not in costs:
            details["cost"] = sum(filter(None, costs))
    if "reasoning" not in details and (reasoning := _find_reasoning(record, trace)):
        details["reasoning"] = reasoning
    return details


def _compute_cost(details: Fields, call: Fields) -> float | None:
    counts = [call.get(key, 0) for key in TOKEN_KEYS]
    if not all(type(count) in (int, float) and count >= 0 for count in counts):
        return None
    provider = call.get("provider", details.get("provider"))
    for model in (call.get("response_model"), call.get("model", details.get("model"))):
        if isinstance(model, str) and (price := _find_price(str(provider or ""), model)):
            return price.compute_cost(Usage(*map(int, counts)))
    return None


@lru_cache(maxsize=256)
def _find_price(provider: str, model: str) -> Price | None:
    """The price list does not know every provider name that spans and frameworks use."""
    if provider in _SELF_HOSTED_PROVIDERS:
        return None
    return (find_list_price(f"{provider}/{model}") if provider else None) or find_list_price(model)


def _find_reasoning(record: SpanRecord, trace: TraceRecord | None) -> str:
    if record.kind in ("tool", "retriever"):
        return ""
    cases = (
        (record.case, trace.case, trace.fields)
        if trace and trace.root is record
        else (record.case,)
    )
    outputs = (record.output, *(case.get("actual_output") for case in cases if case))
    return next(filter(None, (extract_reasoning(output) for output in outputs if output)), "")
