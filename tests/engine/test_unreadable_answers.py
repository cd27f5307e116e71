"""Answers that run the application's code when they are read."""

from collections.abc import Mapping

import pytest

from digline import Case, JsonSchema, Response, Suite
from digline.run.suite import LoadedSuite
from tests.support.engine import run_suite


class Lazy(Mapping):
    """Can be read so many times."""

    def __init__(self, reads=0, error=RuntimeError):
        self.reads, self.error = reads, error

    def __getitem__(self, key):
        self.reads -= 1
        if self.reads < 0:
            raise self.error("the session is closed")
        return {"key": "ok"}[key]

    def __iter__(self):
        return iter(["key"])

    def __len__(self):
        return 1


class AttributeTable(dict):
    __getattr__ = dict.__getitem__


def run(tmp_path, answer, **settings):
    check = JsonSchema({"type": "object", "required": ["key"], "properties": {"key": {"type": "string"}}})
    suite = Suite("acme", "dev", "desk", [check], [Case(each) for each in "abc"], concurrency=3, samples=1)
    target = lambda case: answer if case.id == "b" else {"key": "ok"}  # noqa: E731
    comparison = run_suite(LoadedSuite(tmp_path / "suite.py", suite, target, "dev"), **settings).report
    return {row.case: row for row in comparison.rows if row.is_red}, comparison.spend.target.calls


@pytest.mark.parametrize(
    "make",
    [
        Lazy,
        lambda: Lazy(error=SystemExit),
        lambda: Lazy(reads=1),
        lambda: {"key": Lazy()},
        lambda: Response({"key": "ok"}, metadata={"config": Lazy()}),
        lambda: Response({"key": "ok"}, tool_calls=[{"tool": "find", "arguments": Lazy()}]),
    ],
)
def test_an_answer_that_raises_when_read_is_an_error_of_its_own_case(tmp_path, make):
    red, calls = run(tmp_path, make())
    assert (list(red), red["b"].outcome, calls) == (["b"], "error", 3)
    assert "the session is closed" in red["b"].now.reason


def test_a_replay_does_not_take_an_older_answer_in_its_place(tmp_path):
    run(tmp_path, {"key": "ok"})
    run(tmp_path, Lazy())
    assert list(run(tmp_path, None, replay=True)[0]) == ["b"]


def test_a_table_whose_missing_attributes_raise_key_error_is_judged(tmp_path):
    assert run(tmp_path, AttributeTable(key="ok")) == ({}, 3)
