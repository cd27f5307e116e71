"""Reads an OTLP export as the SDK's own spans, so that a service's are read like those of this process.

Both encodings become the tables of OTLP's JSON, and differ then only in how they spell an id.
"""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

from digline.run.results import convert_data

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
# Protobuf's JSON writes an enum as its number or its name.
_SERVER_KIND = (2, "SPAN_KIND_SERVER")
_ERROR_CODE = (2, "STATUS_CODE_ERROR")


class _Message(msgspec.Struct, rename="camel"):
    pass


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Table | None" = None

    def read(self) -> Any:
        if self.array_value:
            return tuple(item.read() for item in self.array_value.values)
        if self.kvlist_value:
            return _read_pairs(self.kvlist_value.values)
        scalars = (self.string_value, self.bool_value, self.int_value, self.double_value)
        return next((scalar for scalar in scalars if scalar is not None), None)


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Array(_Message):
    values: tuple[_Value, ...] = ()


class _Table(_Message):
    values: tuple[_Pair, ...] = ()


class _Status(_Message):
    code: int | Literal["STATUS_CODE_UNSET", "STATUS_CODE_OK", "STATUS_CODE_ERROR"] = 0
    message: str | None = None


class _Event(_Message):
    name: str = ""
    attributes: tuple[_Pair, ...] = ()


class _Span(_Message):
    trace_id: str
    span_id: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    parent_span_id: str | None = None
    name: str = ""
    kind: int | str = 0
    attributes: tuple[_Pair, ...] = ()
    dropped_attributes_count: int = 0
    events: tuple[_Event, ...] = ()
    status: _Status | None = None


class _Scope(_Message):
    name: str = ""


class _ScopeSpans(_Message):
    scope: _Scope | None = None
    spans: tuple[_Span, ...] = ()


class _ResourceSpans(_Message):
    scope_spans: tuple[_ScopeSpans, ...] = ()


class _Export(_Message):
    resource_spans: tuple[_ResourceSpans, ...] = ()


def read_export(body: bytes, content_type: str) -> list[ReadableSpan]:
    """Raises `ValueError`, whose words hold nothing of the body."""
    if content_type not in (JSON, PROTOBUF):
        raise ValueError(f"its Content-Type is neither {PROTOBUF} nor {JSON}")
    try:
        tables = json.loads(body) if content_type == JSON else _parse_protobuf(body)
        read_id = bytes.fromhex if content_type == JSON else b64decode
        spans = []
        for resource in convert_data(tables, _Export, strict=False).resource_spans:
            for scoped in resource.scope_spans:
                scope = InstrumentationScope(scoped.scope.name if scoped.scope else "")
                spans += [_build_span(span, scope, read_id) for span in scoped.spans]
    except ImportError:
        raise ValueError("protobuf needs the `otel` extra. Run `pip install opentelemetry-proto`") from None
    except msgspec.ValidationError as error:
        _, found, path = str(error).rpartition(" - at `$")  # What comes before may quote a value.
        place = f": see `${path}" if found else ""
        raise ValueError(f"it is not OTLP in {content_type}{place}") from None
    except Exception:  # Each of the three parsers has errors of its own.
        raise ValueError(f"it is not OTLP in {content_type}") from None
    return spans


def _parse_protobuf(body: bytes) -> Any:
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    return MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)


def _read_pairs(pairs: tuple[_Pair, ...]) -> dict[str, Any]:
    table = {}
    for pair in pairs:
        if pair.value and (value := pair.value.read()) is not None:
            table[pair.key] = value
    return table


class _Attributes(BoundedAttributes):
    """The SDK reads the count of dropped attributes only from its own class, which may refuse a table."""

    def __init__(self, table: dict[str, Any], dropped: int) -> None:
        super().__init__()
        self._dict = table
        self.dropped = dropped


def _build_span(span: _Span, scope: InstrumentationScope, read_id: Callable[[str], bytes]) -> ReadableSpan:
    def identify(span_id: str) -> SpanContext:
        return SpanContext(int.from_bytes(read_id(span.trace_id)), int.from_bytes(read_id(span_id)), True)

    status = Status()
    if span.status and span.status.code in _ERROR_CODE:
        status = Status(StatusCode.ERROR, span.status.message)
    return ReadableSpan(
        span.name,
        identify(span.span_id),
        identify(span.parent_span_id) if span.parent_span_id else None,
        Resource.get_empty(),
        _Attributes(_read_pairs(span.attributes), span.dropped_attributes_count),
        [Event(event.name, _read_pairs(event.attributes)) for event in span.events],
        kind=SpanKind.SERVER if span.kind in _SERVER_KIND else SpanKind.INTERNAL,
        status=status,
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=scope,
    )
