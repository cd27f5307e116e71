"""Turns an application's reply into a `Response`, by the paths that the author declared."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from digline.core.errors import CallError, Problem
from digline.core.fields import Mismatch, is_amount
from digline.core.wording import listed
from digline.run.response import Response
from digline.targets import reported
from digline.targets.paths import ABSENT, DottedPath, at, dead_end
from digline.targets.reply import Reply, excerpt
from digline.targets.reported import Expectation

T = TypeVar("T")


class _Unusable(Exception):
    """What the reply holds in place of what was declared."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplyLayout:
    output_path: DottedPath
    cost_path: DottedPath | None = None
    latency_from_response: DottedPath | None = None
    config_path: DottedPath | None = None
    expect_config: Expectation | None = None
    tools_path: DottedPath | None = None
    tool_calls_path: DottedPath | None = None
    usage_path: DottedPath | None = None
    context_path: DottedPath | None = None

    def _layout_problems(self) -> Iterator[Problem]:
        if self.expect_config and not self.config_path:
            yield Problem(
                "`expect_config` would never be compared with anything: no configuration is read. "
                "Add `config_path`, the place in the reply that holds it.",
                "expect_config",
            )

    def _response(self, reply: Reply, sent: str, round_trip_ms: float) -> Response:
        data = reply.json()
        cost = _optional(data, self.cost_path)
        usage = None
        try:
            if self.usage_path and at(data, self.usage_path) is not None:
                usage = self._read(data, "usage_path", reported.read_usage)
            output = self._read(data, "output_path", reported.read_output)
            metadata = self._configuration(data)
            calls = self._trajectory(data, metadata)
            context = self._read(data, "context_path", reported.read_context) if self.context_path else None
        except _Unusable as unusable:
            billed = cost if is_amount(cost) else None
            raise CallError(reply.account(str(unusable)), cost_usd=billed, usage=usage) from None
        latency = self._latency(data, round_trip_ms)
        return Response(output, sent, cost, latency, usage, metadata, context=context, tool_calls=calls)

    def _read(self, data: Any, key: str, reader: Callable[[Any], T]) -> T:
        path = getattr(self, key)
        value = at(data, path)
        if value is ABSENT:
            raise _Unusable(f"nothing at its `{key}`, `{path}` ({dead_end(data, path)})")
        if value is None:
            raise _Unusable(f"null at its `{key}`, `{path}`")
        try:
            return reader(value)
        except Mismatch as mismatch:
            raise _Unusable(f"this at its `{key}`, `{path}`: {mismatch}. The reply") from None

    def _latency(self, data: Any, round_trip_ms: float) -> Any:
        if not self.latency_from_response:
            return round_trip_ms
        value = _optional(data, self.latency_from_response)
        # Not None: the run would time the call itself, and a budget would read another measurement.
        return f"nothing at `{self.latency_from_response}`" if value is None else value

    def _configuration(self, data: Any) -> dict[str, Any]:
        if not self.config_path:
            return {}
        config = self._read(data, "config_path", reported.read_config)
        if wrong := list(reported.contradictions(self.expect_config or {}, config)):
            raise _Unusable(f"a configuration against `expect_config` ({'; '.join(wrong)})")
        return {"config": config}

    def _trajectory(self, data: Any, metadata: dict[str, Any]) -> list[dict[str, Any]] | None:
        """A trajectory that is left out is not reported, which is an error only for the tool checks."""
        calls = None
        if _optional(data, self.tools_path) is not None:
            metadata["tools"] = self._read(data, "tools_path", reported.read_tools)
        if _optional(data, self.tool_calls_path) is not None:
            calls = self._read(data, "tool_calls_path", reported.read_calls)
            names = [call["tool"] for call in calls]
            if metadata.setdefault("tools", names) != names:
                raise _Unusable(
                    f"two trajectories that differ (`tools_path` has {_names(metadata['tools'])}; "
                    f"`tool_calls_path` has {_names(names)})"
                )
        return calls


def _optional(data: Any, path: str | None) -> Any:
    value = at(data, path) if path else None
    return None if value is ABSENT else value


def _names(tools: list[str | None]) -> str:
    return listed(excerpt(name or "null", 60) for name in tools) or "none"
