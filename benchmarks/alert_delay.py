"""An alert's detection delay and false alarm rate, on simulated outcomes.

python -m benchmarks.alert_delay
"""

import random
from statistics import median, quantiles

from evalr_tracing._alerts.cusum import CusumDetector


def simulate_delays(minimum, rate, trials, rng, *, recovering=False):
    """Yield, for each trial, the number of outcomes at `rate` until an incident starts or ends."""
    for _ in range(trials):
        detector = CusumDetector(is_firing=recovering)
        for _ in range(0 if recovering else 200):  # normal traffic precedes the drop
            if detector.add_sample(rng.random() < minimum, minimum):
                detector = CusumDetector()
        sample_count = 1
        while not detector.add_sample(rng.random() < rate, minimum):
            sample_count += 1
        yield sample_count


def count_incidents(minimum, rate, cases, rng):
    detector = CusumDetector()
    changes = (detector.add_sample(rng.random() < rate, minimum) for _ in range(cases))
    return sum(detector.is_firing for change in changes if change)


def main():
    rng = random.Random(2)
    print("minimum  true rate  median  90th percentile")
    drops = [(0.9, 0), (0.9, 0.5), (0.9, 0.7), (0.9, 0.8), (0.9, 0.85), (0.99, 0.95), (0.7, 0.5)]
    for recovering, settings in ((False, drops), (True, [(0.9, 1), (0.9, 0.95), (0.9, 0.9)])):
        for minimum, rate in settings:
            counts = list(simulate_delays(minimum, rate, 2000, rng, recovering=recovering))
            p90 = quantiles(counts, n=10)[-1]
            transition = "to recover" if recovering else "to fire"
            print(f"{minimum:7.0%} {rate:10.0%} {median(counts):7.0f} {p90:16.0f}  {transition}")
    cases = 5_000_000
    for minimum, rate in ((0.9, 0.9), (0.9, 0.93), (0.99, 0.99), (0.7, 0.7), (0.9, 0.85)):
        frequency = count_incidents(minimum, rate, cases, rng) / cases * 10_000
        print(f"{minimum:7.0%} {rate:10.0%} {frequency:7.2f} incidents in 10,000 cases")


if __name__ == "__main__":
    main()
