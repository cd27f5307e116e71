"""A pytest plugin that writes each item's outcome to `outcomes.json`, for a test to read."""

import json

OUTCOMES = []


def pytest_sessionstart():
    OUTCOMES.clear()


def pytest_runtest_logreport(report):
    if hasattr(report, "wasxfail"):
        OUTCOMES.append((report.nodeid, "xfail" if report.skipped else "xpass"))
    elif report.failed:
        OUTCOMES.append((report.nodeid, "failed" if report.when in ("call", "???") else "error"))
    elif report.skipped or (report.when == "call" and report.passed):
        OUTCOMES.append((report.nodeid, report.outcome))


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        (session.config.invocation_params.dir / "outcomes.json").write_text(json.dumps(OUTCOMES))
