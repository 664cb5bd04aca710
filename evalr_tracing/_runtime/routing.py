"""Resolve the collection names that an application uses."""

from collections.abc import Mapping
from functools import lru_cache

from evalr_tracing._evaluation.requests import ResolvedCollection
from evalr_tracing._model.errors import SanitizedError, suggest_name
from evalr_tracing._store.batch import FailureKey
from evalr_tracing._worker.commands import Route


class Router:
    def __init__(self, collections: Mapping[str, ResolvedCollection], sample_rate: float) -> None:
        self.rules = [(n, t.collection.rule) for n, t in collections.items() if t.collection.rule]
        self.get_route = lru_cache(maxsize=1000)(self._build_route)
        self._collections = collections
        self._sample_rate = sample_rate

    def _build_route(self, name: str, multi_turn: bool = False) -> Route:
        target = self._collections.get(name)
        if target and target.collection.multi_turn == multi_turn:
            rate = target.sample_rate
            return Route(
                name, target.collection.metric_names, rate, build_unsampled_key(name, rate)
            )
        names = (n for n, t in self._collections.items() if t.collection.multi_turn == multi_turn)
        hint = suggest_name(name, names)
        if target is None:
            reason = f"Unknown collection {name!r}. {hint} Define it in configure() or evalr.toml."
        elif multi_turn:
            reason = f"The collection {name!r} is single-turn, so it cannot judge a thread. {hint}"
        else:
            reason = f"The collection {name!r} is multi-turn, so it needs evaluate_thread. {hint}"
        rate = 1.0 if multi_turn else self._sample_rate
        return Route(name, (name,), rate, build_unsampled_key(name, rate), SanitizedError(reason))


def build_unsampled_key(collection: str, sample_rate: float) -> FailureKey:
    return FailureKey(collection, "unsampled", f"Left out by sample_rate={sample_rate:g}.")
