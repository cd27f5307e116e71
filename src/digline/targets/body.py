"""A request body written as data, with references such as `case.vars.question` to fill in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from digline.core.errors import CallError, Problem
from digline.core.wording import listed, near_miss
from digline.run.case import Case
from digline.targets.needs import asked, lacking, which

_FIELDS = ("case.id", "case.expected", "case.context")
_CONVERSATION = ("case.history", "case.earlier", "case.turn")
_TABLES = ("vars", "metadata")
_READABLE = (*_FIELDS, "case.vars.<key>", "case.metadata.<key>", *_CONVERSATION)

Builder = Callable[[Case], Any]


def _table_and_key(reference: str) -> tuple[str, str] | None:
    table, _, key = reference.removeprefix("case.").partition(".")
    return (table, key) if table in _TABLES and key else None


class Body:
    def __init__(self, table: Mapping[str, Any]) -> None:
        self._references: dict[str, str] = {}
        self.build = self._compile(table, "body")

    def _compile(self, node: object, place: str) -> Builder:
        if isinstance(node, Mapping):
            entries = [(key, self._compile(each, f"{place}.{key}")) for key, each in node.items()]
            return lambda case: {key: build(case) for key, build in entries}
        if isinstance(node, list):
            items = [self._compile(each, f"{place}.{index}") for index, each in enumerate(node)]
            return lambda case: [build(case) for build in items]
        if isinstance(node, str) and node.startswith("case."):
            self._references.setdefault(node, place)
            return _reader(node)
        return lambda case: node

    def problems(self) -> Iterator[Problem]:
        for reference, place in self._references.items():
            if reference not in _FIELDS + _CONVERSATION and not _table_and_key(reference):
                key = reference.rpartition(".")[2]
                keyed = [f"case.{table}.{key}" for table in _TABLES if reference.count(".") > 1 and key]
                close = near_miss(reference, [*_FIELDS, *_CONVERSATION, *keyed], cutoff=0.85)
                fix = f"Did you mean `{close}`?" if close else f"A body can read {listed(_READABLE)}."
                yield Problem(f"`{place}` reads `{reference}`, which is no part of a case. {fix}", "body")

    @property
    def variables(self) -> frozenset[str]:
        keyed = filter(None, map(_table_and_key, self._references))
        return frozenset(key for table, key in keyed if table == "vars")

    def case_problems(self, cases: Sequence[Case]) -> Iterator[str]:
        cases = asked(cases)
        for reference in self._references:
            if keyed := _table_and_key(reference):
                table, key = keyed
                if without := [case for case in cases if key not in getattr(case, table)]:
                    yield lacking(f"the body reads `{reference}`", table, key, without)
        if "case.expected" in self._references and (without := [c for c in cases if c.expected is None]):
            yield f"the body reads `case.expected`, which is missing from {which(without)}. Add it there."
        yield from self._turn_problems(cases)

    def _turn_problems(self, cases: Sequence[Case]) -> Iterator[str]:
        used = [reference for reference in _CONVERSATION if reference in self._references]
        if used and (single := [case for case in cases if not case.turns]):
            yield (
                f"the body reads `{used[0]}`, but there are no `turns` in {which(single)}. "
                "Write a single question as a list of one turn."
            )
        if not {"case.history", "case.turn"} & set(used) and (talks := [c for c in cases if c.turns]):
            yield (
                f"the body would never send the `turns` of {which(talks)}. "
                "Have it read `case.history`, or `case.turn` with `case.earlier`."
            )


def _reader(reference: str) -> Builder:
    keyed = _table_and_key(reference)
    if not keyed:
        name = reference.removeprefix("case.")
        return lambda case: getattr(case, name)
    table, key = keyed

    def read(case: Case) -> Any:
        try:
            return getattr(case, table)[key]
        except KeyError:
            raise CallError(lacking(f"the body reads `{reference}`", table, key, [case])) from None

    return read
