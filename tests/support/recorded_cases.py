"""Fixtures that show the test cases that metrics receive."""

import pytest

from evalr_tracing import MetricCollection, configure, flush, metric, observe, update_current_span


@pytest.fixture
def recorded_cases():
    """The test cases that the collection "Recorder" has received."""
    cases = []

    @metric
    def record_case(case):
        cases.append(case)
        return True

    configure(collections=[MetricCollection("Recorder", [record_case])])
    return cases


@pytest.fixture
def submit_case(recorded_cases):
    """Sets the given fields on a span, and returns the case that was judged, if any."""

    def submit_case(**fields):
        update = observe(update_current_span, metric_collection="Recorder", capture_input=False)
        update(**{"input": "When?", "output": "Today."} | fields)
        assert flush()
        return recorded_cases.pop() if recorded_cases else None

    return submit_case
