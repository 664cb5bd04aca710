"""Keep a span open over the client's stream that an observed function returns.

A stream object is modified in place, so its identity, type and attributes stay the same. A client
whose internals differ from what is expected here is not followed: its span ends at the return.
"""

import inspect
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from evalr_tracing._logging import log_internal_error
from evalr_tracing.tracing.spans import ActiveSpan
from evalr_tracing.tracing.streams import (
    StreamSpan,
    UnstartedCoroutine,
    copy_names,
    wrap_any_generator,
)

# Takes a function's result and a factory for its span. Returns the result to use, or None.
type Follower = Callable[[Any, Callable[[], StreamSpan]], object]

_GENERATOR_PACKAGES = ("google.genai.", "langchain", "llama_index.", "ollama.")


def follow_stream(span: ActiveSpan, result: object) -> object:
    """If `result` is a client's stream, arrange for it to end `span`, and return it. Else None."""
    try:
        follow = _select_follower(type(result))  # type: ignore[arg-type]
        return follow(result, lambda: StreamSpan(span)) if follow and span.trace.tracer else None
    except Exception as error:
        log_internal_error("following a stream", error)
        return None


@lru_cache(maxsize=1024)
def _select_follower(result_type: type) -> Follower | None:
    if result_type in (GeneratorType, AsyncGeneratorType):
        return _follow_generator
    if result_type is dict:
        return _follow_boto3_response
    module, name = str(result_type.__module__), result_type.__name__
    is_sdk_type = hasattr(result_type, "__stream__") or module.startswith("google.genai.")
    if is_sdk_type and name in ("Stream", "AsyncStream"):
        return _follow_sdk_stream
    if ".lib.streaming." in module and name.endswith("StreamManager"):
        return _follow_stream_manager
    return (
        _follow_event_stream if (module, name) == ("botocore.eventstream", "EventStream") else None
    )


def _follow_generator(generator: Any, create_span: Callable[[], StreamSpan]) -> object:
    """Only a model client's generator: any other may outlive the trace, or never be read."""
    if not _is_unstarted(generator):
        return None
    frame = generator.gi_frame if type(generator) is GeneratorType else generator.ag_frame
    if not frame or not str(frame.f_globals.get("__name__")).startswith(_GENERATOR_PACKAGES):
        return None
    return wrap_any_generator(create_span(), generator)


def _follow_sdk_stream(client_stream: Any, create_span: Callable[[], StreamSpan]) -> object:
    """The `Stream` of OpenAI, Anthropic and Gemini reads every chunk from one generator."""
    iterator_name = "generator" if "generator" in vars(client_stream) else "_iterator"
    iterator = getattr(client_stream, iterator_name, None)
    close_name = "close" if type(iterator) is GeneratorType else "aclose"
    close = getattr(getattr(client_stream, "response", None), close_name, None)
    if close is None or not _is_unstarted(iterator):
        return None
    stream = create_span()
    setattr(client_stream, iterator_name, wrapper := wrap_any_generator(stream, iterator))
    # The HTTP response is part of a reference cycle, and must not keep a dropped stream alive.
    get_stream, get_wrapper = weakref.ref(stream), weakref.ref(wrapper)

    def close_response() -> Any:
        """`Stream.close` closes only the response. So does the iterator, before its last chunks."""
        try:
            return close()
        finally:
            if (open_stream := get_stream()) and not _is_running(get_wrapper()):
                open_stream.end(GeneratorExit())

    setattr(client_stream.response, close_name, close_response)
    return client_stream


def _follow_stream_manager(manager: Any, create_span: Callable[[], StreamSpan]) -> object:
    """The result of `client.messages.stream()` sends its request when the block is entered."""
    name = f"_{type(manager).__name__}__api_request"
    request = vars(manager).get(name)
    if not callable(request) and type(request) is not CoroutineType:
        return None
    stream = create_span()

    def follow_result(client_stream: Any) -> Any:
        if not _follow_sdk_stream(client_stream, lambda: stream):
            stream.end()
        return client_stream

    def send_request() -> Any:
        try:
            return follow_result(request())
        except BaseException as error:
            stream.end(error)
            raise

    async def await_request(body: UnstartedCoroutine) -> Any:
        try:
            return follow_result(await body.coroutine)
        except BaseException as error:
            stream.end(error)
            raise

    if type(request) is CoroutineType:
        setattr(manager, name, copy_names(request, await_request(UnstartedCoroutine(request))))
    else:
        setattr(manager, name, send_request)
    return manager


def _follow_boto3_response(
    response: dict[Any, Any], create_span: Callable[[], StreamSpan]
) -> object:
    if "ResponseMetadata" not in response:
        return None
    events = response.get("stream") or response.get("body")
    is_event_stream = _select_follower(type(events)) is _follow_event_stream  # type: ignore[arg-type]
    return response if is_event_stream and _follow_event_stream(events, create_span) else None


def _follow_event_stream(events: Any, create_span: Callable[[], StreamSpan]) -> object:
    """botocore's `EventStream` passes each item of `_event_generator` to `_parse_event`."""
    raw_events = getattr(events, "_event_generator", None)
    operation = getattr(events, "_operation_name", None)
    is_model_stream = operation in ("ConverseStream", "InvokeModelWithResponseStream")
    if not is_model_stream or not _is_unstarted(raw_events):
        return None
    parse, close, stream = events._parse_event, events.close, create_span()
    remaining_size: int | None = 0

    def read_raw_events(source: Any) -> Iterator[Any]:
        try:
            yield from source
        except BaseException as error:
            stream.end(error)
            raise
        stream.end()

    def parse_event(raw_event: object) -> Any:
        nonlocal remaining_size
        try:
            event = parse(raw_event)
        except BaseException as error:
            stream.end(error)
            raise
        if event and remaining_size is not None:
            remaining_size = stream.add_chunk(event, remaining_size)
        return event

    def close_stream() -> None:
        close()
        stream.end(GeneratorExit())

    events._event_generator = read_raw_events(raw_events)
    events._parse_event, events.close = parse_event, close_stream
    return events


def _is_unstarted(generator: object) -> bool:
    if type(generator) is GeneratorType:
        return inspect.getgeneratorstate(generator) == inspect.GEN_CREATED
    if type(generator) is AsyncGeneratorType:
        return inspect.getasyncgenstate(generator) == inspect.AGEN_CREATED
    return False


def _is_running(generator: Any) -> bool:
    return bool(getattr(generator, "gi_running", False) or getattr(generator, "ag_running", False))
