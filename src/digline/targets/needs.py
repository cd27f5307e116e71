"""Finds the cases that lack what a body or a prompt reads."""

from collections.abc import Iterable, Sequence

from digline.core.errors import CallError
from digline.core.wording import counted, listed, near_miss
from digline.run.case import Case


def asked(cases: Iterable[Case]) -> list[Case]:
    return [case for case in cases if not case.suspended and not case.calibration]


def which(cases: Sequence[Case]) -> str:
    return f"{counted(len(cases), 'case')} ({listed(case.id for case in cases)})"


def lacking(reader: str, table: str, key: str, cases: Sequence[Case]) -> str:
    """One sentence for all the cases whose `vars` or `metadata` have no such key."""
    present = {name for case in cases for name in getattr(case, table)}
    close = near_miss(key, present)
    fix = f"Did you mean `{close}`?" if close else "Add it there, or stop reading it."
    return f"{reader}, but `{key}` is not in the `{table}` of {which(cases)}. {fix}"


def fail_on(problems: Iterable[str]) -> None:
    if found := list(problems):
        raise CallError(" ".join(found), systemic=True)
