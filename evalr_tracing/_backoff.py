"""The one backoff rule, shared by every retry."""


def compute_backoff(retry_count: int, *, initial: float, maximum: float) -> float:
    """The delay in seconds after `retry_count` earlier retries: it doubles up to `maximum`."""
    return min(initial * 2.0 ** min(retry_count, 32), maximum)
