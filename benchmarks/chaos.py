"""The chaos test at full size: python -m benchmarks.chaos [CASES]"""

import sys
import tempfile

from tests.support.chaos import run_chaos

if __name__ == "__main__":
    cases = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as directory:
        print(run_chaos(directory, cases=cases, cases_per_process=min(2500, cases // 2), seed=1))
