"""`trace = true`: fills in what a target did not report from the OpenTelemetry spans of its call.

`collector` gathers one call's spans, `conventions` reads each as an `Operation`, `tree` arranges those and
merges the ones that describe the same work, `tool_calls` and `findings` draw conclusions, and `traced_call`
hands them to `ask`. Only `collector` imports OpenTelemetry, and it is imported on first use.
"""
