"""Makes one call to a target while its spans are gathered."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from digline.calls.deadline import CLOCK
from digline.core.calls import CallError
from digline.core.values import Usage
from digline.engine.debugging import describe_failure
from digline.engine.evidence import Masker
from digline.engine.tracing import TracedFailure
from digline.engine.tracing.findings import Findings, read_recording
from digline.run.response import Response
from digline.run.steps import Trace


@dataclass(frozen=True, slots=True)
class Traced:
    """What a target returned, and what its spans showed. The spend is read from its properties."""

    value: Any
    findings: Findings
    elapsed_ms: float = 0.0
    """The target's own time, without that of loading libraries or reading spans."""

    def fill_in(self, response: Response) -> Response:
        """Returns the response with the findings in each field that the target did not report."""
        reported = {key for key, each in response.metadata.items() if each is not None}
        reported |= {"tool_calls"} if "tools" in reported else set()
        found = {
            name: getattr(self.findings, name)
            for name in ("cost_usd", "usage", "context", "tool_calls")
            if getattr(response, name) is None
            and not (name in ("context", "tool_calls") and name in reported)
        }
        metadata = {
            key: each for key, each in response.metadata.items() if each is not None or key not in found
        }
        return replace(response, metadata=metadata, **found)

    @property
    def trace(self) -> Trace:
        """The steps without secrets, since a run stores them."""
        return self.findings.trace.mask(Masker(()).json_text)

    @property
    def cost_usd(self) -> Any:
        own = self.value.cost_usd if isinstance(self.value, Response | CallError) else None
        return self.findings.cost_usd if own is None else own

    @property
    def usage(self) -> Usage | None:
        own = self.value.usage if isinstance(self.value, Response | CallError) else None
        return own or self.findings.known_usage

    @property
    def known_usd(self) -> float:
        return self.findings.known_usd


def call_traced(call: Callable[[], Any], timeout: float) -> Traced:
    """Raises `TracedFailure` in place of whatever the call raises."""
    from digline.engine.tracing.collector import record

    recording = None
    try:
        with record() as recording:
            started = CLOCK.now()
            value = call()
            elapsed_ms = (CLOCK.now() - started) * 1000
    except BaseException as error:
        if recording is None or isinstance(error, KeyboardInterrupt):
            raise
        traced = Traced(error, read_recording(recording))
        failure = TracedFailure(
            describe_failure("the target", error, timeout),
            systemic=isinstance(error, CallError) and error.systemic,
            cost_usd=traced.cost_usd,
            usage=traced.usage,
        )
        failure.trace, failure.known_usd = traced.trace, traced.known_usd
        raise failure from error
    return Traced(value, read_recording(recording), elapsed_ms)
