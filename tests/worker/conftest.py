import threading

import pytest


@pytest.fixture
def release_event():
    """An event for hung calls to wait on. It is set at teardown."""
    event = threading.Event()
    yield event
    event.set()
