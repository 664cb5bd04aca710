"""The operating system's threads and locks, also where gevent or eventlet has patched them.

On a greenlet, an event loop would count as running on the application's thread, and each call of
SQLite would block all of the application's requests.
"""

import selectors
import sys
import threading
from importlib import import_module
from typing import Any


def is_monkey_patched() -> bool:
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    return bool(
        (gevent and gevent.is_module_patched("threading"))
        or (eventlet and eventlet.is_monkey_patched("thread"))
    )


def get_original(module: str, name: str) -> Any:
    """The attribute `name` of `module`, as it was before any monkey patch."""
    if gevent := sys.modules.get("gevent.monkey"):
        return gevent.get_original(module, name)
    if eventlet := sys.modules.get("eventlet.patcher"):
        return getattr(eventlet.original(module), name)
    return getattr(import_module(module), name)


def create_selector() -> selectors.BaseSelector:
    if eventlet := sys.modules.get("eventlet.patcher"):
        # Its "original" selectors module still calls the patched select module.
        module = eventlet.inject("selectors", None, ("select", eventlet.original("select")))
        return module.DefaultSelector()  # type: ignore[no-any-return]
    return get_original("selectors", "DefaultSelector")()  # type: ignore[no-any-return]


def create_lock() -> threading.Lock:
    return get_original("_thread", "allocate_lock")()  # type: ignore[no-any-return]


def create_reentrant_lock() -> threading.RLock:
    """For state that the garbage collector can reach, by ending a stream's span."""
    return get_original("_thread", "RLock")()  # type: ignore[no-any-return]


sleep = get_original("time", "sleep")


get_thread_id = get_original("_thread", "get_ident")
