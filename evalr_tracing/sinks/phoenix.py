"""Sends scores to Arize Phoenix, as annotations on spans, traces and sessions."""

import os
import re
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from time import monotonic
from typing import Any

import httpx2

from evalr_tracing._http import get_http_client, parse_http_url
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import ConfigError, SinkRefused
from evalr_tracing._model.scores import FEEDBACK_EVALUATOR, Score
from evalr_tracing.sinks import fields
from evalr_tracing.sinks.delivery import (
    DeliveryAttempt,
    Item,
    describe_permanent_failure,
    split_batches,
)

_SPAN_ARRIVAL_TIMEOUT = 30.0  # OpenTelemetry's batch processor delays a span by up to 5 s
_REQUEST_TIMEOUT = 20.0
_MAX_TRACKED_ANNOTATIONS = 100_000
_MISSING_IDS = re.compile(r" with IDs (.*) do not exist\.", re.DOTALL)
_MODEL_NAME = re.compile(r"/|\b(local|judge|decision)\b")


class PhoenixSink:
    """Writes each score as an annotation, which judging again replaces.

    `endpoint` defaults to `PHOENIX_ENDPOINT`, then `PHOENIX_COLLECTOR_ENDPOINT`, then
    `http://localhost:6006`. `api_key` defaults to `PHOENIX_API_KEY`.
    """

    def __init__(self, endpoint: str | None = None, api_key: str | None = None) -> None:
        self.endpoint = _parse_base_url(
            endpoint
            or os.getenv("PHOENIX_ENDPOINT")
            or os.getenv("PHOENIX_COLLECTOR_ENDPOINT")
            or "http://localhost:6006"
        )
        key = (api_key or os.getenv("PHOENIX_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("The Phoenix API key must be printable ASCII text.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._first_missing_at: OrderedDict[int, float] = OrderedDict()

    async def record(self, scores: Sequence[Score], /) -> None:
        if not all(score.exported for score in scores):
            log_once(
                "Scores on traces that the application's sampler dropped are not sent to Phoenix, "
                "which has no span to attach them to. They remain in the store."
            )
        delivery = DeliveryAttempt("Phoenix", [score for score in scores if score.exported])
        annotations = delivery.serialize_scores(_build_annotation)
        unattached = await self._post_annotations(delivery, annotations, sync=True)
        new = [item for item in unattached if hash(repr(item)) not in self._first_missing_at]
        # Phoenix buffers these for ten minutes, so they are stored even if this process exits.
        await self._post_annotations(DeliveryAttempt("Phoenix", ()), new, sync=False)
        awaiting = set()
        for annotation in unattached:
            if self._measure_wait(annotation) < _SPAN_ARRIVAL_TIMEOUT:
                awaiting.add(annotation["identifier"])
                continue
            delivery.record_rejection(
                1,
                f"Their {_get_target(annotation)[0]} had not reached Phoenix after "
                f"{_SPAN_ARRIVAL_TIMEOUT:g} s. Check that the application exports its spans there.",
            )
        delivery.raise_if_incomplete(awaiting)

    async def remove_score(self, score_id: str, /) -> None:
        """Phoenix deletes by project, and a score id does not identify its project."""
        query = {"identifier": score_id, "delete_all": "true"}  # delete_all waives a time range
        page: dict[str, str] | None = {}
        while page is not None:
            listing = _check_removal(await self._send_request("GET", "projects", page)).json()
            for project in listing["data"]:
                for kind in ("span", "trace", "session"):
                    route = f"projects/{project['id']}/{kind}_annotations"
                    _check_removal(await self._send_request("DELETE", route, query))
            page = {"cursor": listing["next_cursor"]} if listing["next_cursor"] else None

    async def _post_annotations(
        self, delivery: DeliveryAttempt, annotations: list[Item], *, sync: bool
    ) -> list[Item]:
        """Return the annotations whose target has not reached Phoenix."""
        groups = defaultdict(list)
        for annotation in annotations:
            kind, target = _get_target(annotation)
            # Phoenix joins missing ids with commas, so an id that contains one is sent separately.
            groups[kind, target if ", " in target else None].append(annotation)
        pending = [batch for group in groups.values() for batch in split_batches(group)][::-1]
        unattached = []
        while pending:
            batch = pending.pop()
            route = f"{_get_target(batch[0])[0]}_annotations"
            response = await self._send_request("POST", route, {"sync": sync}, {"data": batch})
            status, headers = response.status_code, response.headers
            if response.is_success and "json" in headers.get("content-type", ""):
                continue
            match = _MISSING_IDS.search(response.text) if status == 404 else None
            missing_ids = {match[1], *match[1].split(", ")} if match else set()
            if missing := [item for item in batch if _get_target(item)[1] in missing_ids]:
                unattached += missing
                # One missing target fails the whole request, so the others are sent again.
                pending += split_batches([i for i in batch if _get_target(i)[1] not in missing_ids])
            else:
                pending += delivery.handle_failure(batch, status, response.text, headers)
        return unattached

    async def _send_request(
        self, method: str, route: str, query: dict[str, Any], body: object = None
    ) -> httpx2.Response:
        client, url = await get_http_client(), f"{self.endpoint}/v1/{route}"
        return await client.request(
            method, url, params=query, json=body, headers=self._headers, timeout=_REQUEST_TIMEOUT
        )

    def _measure_wait(self, annotation: Item) -> float:
        """Return the seconds since Phoenix first reported the annotation's target as missing."""
        if len(self._first_missing_at) > _MAX_TRACKED_ANNOTATIONS:
            self._first_missing_at.popitem(last=False)
        first_missing_at = self._first_missing_at.setdefault(hash(repr(annotation)), monotonic())
        return monotonic() - first_missing_at


def _check_removal(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    status, headers = response.status_code, response.headers
    cause = describe_permanent_failure("Phoenix", status, response.text, headers)
    raise SinkRefused(f"Phoenix did not delete an outdated score. {cause}")


def _build_annotation(score: Score) -> Item:
    if score.name == "note":
        raise SinkRefused("Phoenix reserves the name 'note'. Rename the score.")
    kind, target = fields.get_target(score)
    result = {
        "score": fields.get_finite_number(score),
        "label": fields.get_label(score),
        "explanation": fields.format_explanation(score),
    }
    return fields.sanitize_fields(
        {
            f"{kind}_id": target,
            "name": score.name,
            "identifier": score.id,
            "annotator_kind": _get_annotator_kind(score.evaluator or ""),
            "result": fields.sanitize_fields(result),
            "metadata": fields.build_metadata(score),
        }
    )


def _get_annotator_kind(evaluator: str) -> str:
    if evaluator == FEEDBACK_EVALUATOR:
        return "HUMAN"
    return "LLM" if _MODEL_NAME.search(evaluator) else "CODE"


def _get_target(annotation: Item) -> tuple[str, str]:
    field, target = next(iter(annotation.items()))
    return field.removesuffix("_id"), target


def _parse_base_url(endpoint: str) -> str:
    """Also accepts the URL that spans are exported to."""
    base_url = endpoint.strip().rstrip("/").removesuffix("/v1/traces")
    if (url := parse_http_url(base_url)) is None:
        raise ConfigError("The Phoenix endpoint must be a URL such as http://localhost:6006.")
    if url.port == 4317:
        raise ConfigError(
            "Port 4317 is Phoenix's gRPC port, which accepts no annotations. "
            "Give PhoenixSink the URL of Phoenix's HTTP server, usually on port 6006."
        )
    return base_url
