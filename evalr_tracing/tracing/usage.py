"""Merge the model and token counts that were read from responses into a span's details."""

from evalr_tracing._model.records import TOKEN_KEYS, Fields


def merge_usage(details: Fields, calls: list[Fields]) -> Fields:
    """Add the totals of `calls` to `details`. Values that the application set are kept."""
    last_call = calls[-1]
    usage: Fields = {key: last_call[key] for key in ("model", "provider") if key in last_call}
    if "model" in usage and "model" in details and usage["model"] != details["model"]:
        usage["response_model"] = usage["model"]
    if details.keys().isdisjoint(TOKEN_KEYS):
        for key in TOKEN_KEYS:
            if counts := [call[key] for call in calls if key in call]:
                usage[key] = sum(counts)
        if len(calls) > 1:
            usage["model_calls"] = calls
    merged = usage | details
    cost = compute_custom_cost(merged)
    return merged if cost is None else {"cost": cost} | merged


def compute_custom_cost(details: Fields | None) -> float | None:
    """The cost at the application's own prices, if it gave both and both counts are known."""
    match details:
        case {
            "input_tokens": int() | float() as input_tokens,
            "output_tokens": int() | float() as output_tokens,
            "cost_per_input_token": int() | float() as input_price,
            "cost_per_output_token": int() | float() as output_price,
        }:
            return input_tokens * input_price + output_tokens * output_price
    return None
