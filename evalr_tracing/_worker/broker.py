"""Publish work ids to a Celery broker. Each call blocks, for seconds if the broker is down.

The store is the source of truth. A task holds only ids, and claiming a row decides who runs it,
so a task that is lost, late or delivered twice is harmless.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, groupby
from typing import Any

from evalr_tracing._model.errors import ConfigError, require_extra

with require_extra("celery"):
    from celery import Celery
    from kombu.transport import TRANSPORT_ALIASES

TASK_NAME = "evalr_tracing.judge"
QUEUE_NAME = "evalr_tracing"
_IDS_PER_TASK = 16
_TRANSPORT_OPTIONS = {"socket_timeout": 5, "socket_connect_timeout": 5, "max_retries": 0}


class BrokerClient:
    def __init__(self, url: str) -> None:
        if url.partition("://")[0] not in TRANSPORT_ALIASES or "://" not in url:
            raise ConfigError("broker must be a Celery broker's URL, such as redis://HOST:6379/0.")
        self._url = url
        self._app = Celery(set_as_current=False, fixups=[])

    def is_queue_empty(self) -> bool:
        with self._connect() as connection:
            queue = connection.default_channel.queue_declare(
                QUEUE_NAME, durable=True, auto_delete=False
            )
        return not queue.message_count

    def publish_work(self, rows: Sequence[tuple[str, str]]) -> None:
        """`rows` are pairs of a work queue's name and a work id, sorted by name."""
        with self._connect() as connection:
            producer = self._app.amqp.Producer(connection)
            for name, group in groupby(rows, key=lambda row: row[0]):
                for ids in batched((id for _, id in group), _IDS_PER_TASK, strict=False):
                    self._app.send_task(
                        TASK_NAME,
                        (name.partition(":")[2], ids),
                        queue=QUEUE_NAME,
                        producer=producer,
                        retry=False,
                        ignore_result=True,
                    )

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        connection = self._app.connection_for_write(self._url, transport_options=_TRANSPORT_OPTIONS)
        try:
            yield connection
        finally:
            connection.collect()
