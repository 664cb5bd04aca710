import pytest

from tests.support.servers import Redis


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(autouse=True)
def store(postgres_store):
    return postgres_store
