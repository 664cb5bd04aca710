"""Confidence intervals and significance tests for pass rates."""

from math import exp, lgamma, sqrt

Z = 1.959964  # the standard normal quantile of a two-sided 95% interval


def compute_wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    margin = Z * sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    return centre - margin if successes else 0.0, centre + margin if successes < trials else 1.0


def compute_fisher_p_value(passed_a: int, failed_a: int, passed_b: int, failed_b: int) -> float:
    """Return the two-sided p-value of Fisher's exact test, which is valid at any sample size."""
    size_a, size_b, failed = passed_a + failed_a, passed_b + failed_b, failed_a + failed_b
    log_total = _compute_log_binomial(size_a + size_b, failed)

    def compute_probability(failed_in_a: int) -> float:
        log_count = _compute_log_binomial(size_a, failed_in_a) + _compute_log_binomial(
            size_b, failed - failed_in_a
        )
        return exp(log_count - log_total)

    # Probabilities further than `radius` from the mean are negligible.
    mean, radius = size_a * failed // (size_a + size_b), 20 + int(5 * sqrt(failed))
    possible = range(max(0, failed - size_b, mean - radius), min(size_a, failed, mean + radius) + 1)
    observed = compute_probability(failed_a) * (1 + 1e-7)
    return min(1.0, sum(p for p in map(compute_probability, possible) if p <= observed))


def _compute_log_binomial(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
