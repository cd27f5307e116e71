"""`trace = true`: fills in what a target did not report from the OpenTelemetry spans of its call.

`collector` gathers one call's spans, `conventions` reads each as an `Operation`, `tree` arranges those and
merges the ones that describe the same work, `tool_calls` and `findings` draw conclusions, and `traced_call`
hands them to `ask`. Only `collector` imports OpenTelemetry, and it is imported on first use.
"""

from digline.core.calls import CallError
from digline.run.steps import Trace


class TracedFailure(CallError):
    """A call to a target failed, in a suite with `trace`."""

    trace: Trace | None = None
    known_usd = 0.0
    """What the call is known to have cost, even if the total is unknown."""
