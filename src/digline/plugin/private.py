"""The private parts of pytest that the plugin needs, each with its reason."""

import logging
from collections.abc import Iterator
from typing import Any

import pytest
from _pytest.junitxml import xml_key
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks


def stop_rewriting_our_modules(config: pytest.Config) -> None:
    """pytest rewrites the asserts of a plugin's whole package: seconds, where bytecode is not cached."""
    getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("digline")


def fixture_info(item: pytest.Function) -> Any:
    """Every row of a suite needs the same fixtures, so they are looked up once and shared."""
    return item._fixtureinfo


def fixture_definitions(item: pytest.Function) -> dict[str, "pytest.FixtureDef[Any]"]:
    """Scopes decide whether cases may overlap, and that must be known before any set-up."""
    return {name: found[-1] for name, found in item._fixtureinfo.name2fixturedefs.items()}


def will_not_run(item: pytest.Item) -> bool:
    """A wave calls ahead of pytest, so it must know now which items a mark will skip."""
    try:
        if evaluate_skip_marks(item):
            return True
        expected = evaluate_xfail_marks(item)
    except (Exception, pytest.fail.Exception):
        return True  # A broken mark: pytest reports it when the item's turn comes.
    return bool(expected and not expected.run and not item.config.option.runxfail)


def run_unreported(stand_in: pytest.Item, before: pytest.Item) -> pytest.TestReport:
    """Set an item up and tear it down unreported, so that an aggregate's case gets real fixtures."""
    stand_in.session._setupstate.teardown_exact(stand_in)
    return runtestprotocol(stand_in, log=False, nextitem=before)[0]


def add_junit_property(config: pytest.Config, name: str, value: object) -> None:
    """The public way, a fixture, does nothing under xdist."""
    if junit := config.stash.get(xml_key, None):
        junit.add_global_property(name, value)


def log_handlers(config: pytest.Config) -> Iterator[logging.Handler]:
    """The handlers that would book every thread's records to the item that hosts a wave."""
    if plugin := config.pluginmanager.get_plugin("logging-plugin"):
        yield plugin.report_handler
