"""The command-line options and their ini keys."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pytest

T = TypeVar("T")

_REPORT_SUFFIXES = (".html", ".md", ".json")
_ONLY_BY_HAND = ("--digline-promote", "--digline-replay", "--digline-resume", "--digline-run")

_ACTIONS = {
    "promote": "accept the selected rows into the baseline",
    "replay": "judge stored answers; never call the target",
    "resume": "call only for what the last run lacks or errored on",
}
_SWITCHES = {
    "strict": "for CI: the baseline must exist and be complete",
    "redact": "no inputs, answers or reasons in the terminal, JUnit or reports",
}
_VALUES = {
    "env": ("NAME", "the environment to run in (or set DIGLINE_ENV)"),
    "concurrency": ("N", "calls in flight per process"),
    "items": ("check|case", "one item per check (default), or per case for very large suites"),
    "max-usd": ("X", "stop calling once targets and judges have cost this much"),
    "max-calls": ("N", "stop after this many calls to targets and judges"),
    "keep-runs": ("N", "stored runs to keep per suite and environment (default 20)"),
}
_REPORT_HELP = "write a report: .html, .md or .json (repeatable)"


class Settings(NamedTuple):
    env: str | None
    promote: bool
    replay: bool
    resume: bool
    run: str | None
    strict: bool
    redact: bool
    concurrency: int | None
    item_per_case: bool
    max_usd: float | None
    max_calls: int | None
    keep_runs: int
    reports: tuple[Path, ...]
    files: tuple[str, ...]


SETTINGS = pytest.StashKey[Settings]()
DECLARED_ENVIRONMENTS = pytest.StashKey[set[str]]()


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("digline", "regression tests for LLM applications")
    for name, text in {**_ACTIONS, **_SWITCHES}.items():
        group.addoption(f"--digline-{name}", action="store_true", help=text)
    group.addoption("--digline-run", metavar="KEY", help="with --digline-replay: the stored run to judge")
    for name, (metavar, text) in _VALUES.items():
        group.addoption(f"--digline-{name}", metavar=metavar, help=text)
        parser.addini(_key(name), text, default=None)
    for name, text in _SWITCHES.items():
        parser.addini(_key(name), text, type="bool", default=False)
    group.addoption("--digline-report", action="append", metavar="PATH", help=_REPORT_HELP)
    parser.addini("digline_report", _REPORT_HELP, type="args", default=[])
    parser.addini("digline_files", "further file name patterns of digline suites", type="args", default=[])


def _key(name: str) -> str:
    return f"digline_{name.replace('-', '_')}"


def read_settings(config: pytest.Config) -> Settings:
    option = config.option
    settings = Settings(
        env=option.digline_env or os.environ.get("DIGLINE_ENV") or _ini(config, "digline_env") or None,
        promote=option.digline_promote,
        replay=option.digline_replay,
        resume=option.digline_resume,
        run=option.digline_run,
        strict=option.digline_strict or _ini(config, "digline_strict"),
        redact=option.digline_redact or _ini(config, "digline_redact"),
        concurrency=_value(config, "concurrency", "a whole number of 1 or more", int, lambda n: n >= 1),
        item_per_case=_value(config, "items", "`check` or `case`", str, {"check", "case"}.__contains__)
        == "case",
        max_usd=_value(
            config, "max-usd", "a number of dollars, such as 2.50", float, lambda x: 0 <= x < math.inf
        ),
        max_calls=_value(config, "max-calls", "a whole number of 0 or more", int, lambda n: n >= 0),
        keep_runs=_value(config, "keep-runs", "a whole number of 1 or more", int, lambda n: n >= 1) or 20,
        reports=_reports(config),
        files=tuple(_ini(config, "digline_files")),
    )
    _refuse_conflicts(config, settings)
    return settings


def most_failures(config: pytest.Config) -> int:
    """After how many failures pytest will stop, or 0."""
    stepwise = 2 if config.getoption("stepwise_skip", False) else int(config.getoption("stepwise", False))
    return stepwise or config.option.maxfail or 0


def _ini(config: pytest.Config, key: str) -> Any:
    try:
        return config.getini(key)
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{key} in {config.inipath}: {error}") from None


def _value(
    config: pytest.Config, name: str, takes: str, convert: Callable[[str], T], holds: Callable[[T], bool]
) -> T | None:
    given, place = config.getoption(_key(name)), f"--digline-{name}"
    if given is None:
        given, place = _ini(config, _key(name)), f"{_key(name)} in {config.inipath}"
    if given is None:
        return None
    try:
        if holds(value := convert(str(given))):
            return value
    except ValueError:
        pass
    raise pytest.UsageError(f"{place} takes {takes}, not `{given}`.")


def _reports(config: pytest.Config) -> tuple[Path, ...]:
    given = config.option.digline_report
    base = config.invocation_params.dir if given else config.rootpath
    paths = tuple(base / os.path.expandvars(each) for each in given or _ini(config, "digline_report"))
    for path in paths:
        if path.suffix.lower() not in _REPORT_SUFFIXES:
            raise pytest.UsageError(f"--digline-report: `{path.name}` must end in .html, .md or .json.")
    return paths


def _refuse_conflicts(config: pytest.Config, settings: Settings) -> None:
    for word in config.getini("addopts"):
        if (flag := word.partition("=")[0]) in _ONLY_BY_HAND:
            raise pytest.UsageError(
                f"{flag} is in `addopts` of {config.inipath}, where it would make every run green. "
                "Remove it there, and give it on the command line when you mean it."
            )
    if settings.replay and settings.resume:
        raise pytest.UsageError(
            "--digline-replay never calls the target and --digline-resume does. Give one."
        )
    if settings.run and not settings.replay:
        raise pytest.UsageError("--digline-run names the run to replay. Add --digline-replay.")
    if settings.promote and getattr(config.option, "dist", None) == "each":
        raise pytest.UsageError(
            "--dist each gives one answer per worker, so --digline-promote has none to pick. "
            "Use another mode."
        )
