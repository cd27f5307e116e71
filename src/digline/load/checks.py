"""Checks as TOML and cases files write them: a `type`, and that check's own parameters."""

import typing
from functools import cache
from typing import Any

from digline.core.base import AssertionBase
from digline.core.catalogue import CHECK_TYPES
from digline.core.errors import Refusal
from digline.core.fields import parameters
from digline.core.judges import ClaimJudge
from digline.core.wording import described, listed, near_miss, shortened
from digline.load.forms import Form, is_table
from digline.load.places import Place
from digline.providers.registry import provider_named, split_coordinate
from digline.run.target import CONFIG_KEYS

_JUDGE_SETTINGS = "a coordinate names a judge with its default settings. For others, write a suite.py."
_WITHHELD = {
    "api_key": "a suite file gets committed, so each provider's SDK reads its key from the environment.",
    "patterns": "a pattern may carry a checksum function. Name built-in ones in `sets`, or write a suite.py.",
}


@cache
def check_form(token: str) -> Form[AssertionBase]:
    own = parameters(CHECK_TYPES[token])
    settings = [key for key in CONFIG_KEYS if key not in own] if "judge" in own else []
    withheld = {**_WITHHELD, **dict.fromkeys(settings, _JUDGE_SETTINGS)}
    return Form(CHECK_TYPES[token], f"`{token}`", withheld, choosers=("type",))


class CheckReader:
    """Reads the checks of one suite. Those that name the same judge share it, and so its connections."""

    def __init__(self) -> None:
        self._judges: dict[tuple[str, bool], Any] = {}

    def read(self, table: Any, place: Place) -> AssertionBase | None:
        if not is_table(table, place, "a check"):
            return None
        token = table.get("type")
        if not isinstance(token, str) or token not in CHECK_TYPES:
            place.at("type").report(_unknown_type(token))
            return None
        form = check_form(token)
        readers = {"inner": self.read, "judge": lambda value, _: self._judge(value, form.cls)}
        return form.build(table, place, readers)

    def read_list(self, tables: Any, place: Place) -> list[AssertionBase] | None:
        """A case's own checks."""
        if not isinstance(tables, list):
            raise Refusal(f"`assertions` takes a list of checks, not {described(tables)}.")
        checks = [
            self.read(table, place.at(index, entry=f"{place.entry}, assertions #{index + 1}"))
            for index, table in enumerate(tables)
        ]
        return None if None in checks else typing.cast(list[AssertionBase], checks)

    def _judge(self, coordinate: object, check: type) -> Any:
        if not isinstance(coordinate, str):
            raise Refusal(f'`judge` takes "provider/model", not {described(coordinate)}: {_JUDGE_SETTINGS}')
        counts_claims = _takes_claim_judge(check)
        if (coordinate, counts_claims) not in self._judges:
            name, model = split_coordinate(coordinate)
            provider = provider_named(name)
            judge = provider.claim_judge if counts_claims else provider.judge
            self._judges[coordinate, counts_claims] = judge(model=model)
        return self._judges[coordinate, counts_claims]


@cache
def _takes_claim_judge(check: type) -> bool:
    return typing.get_type_hints(check)["judge"] is ClaimJudge


def _unknown_type(token: object) -> str:
    choices = f"Choose from {listed(CHECK_TYPES, most=60)}."
    if not isinstance(token, str):
        return f"a check needs a `type`, as text. {choices}"
    if close := near_miss(token, CHECK_TYPES):
        return f"`type` names no check: `{token}`. Did you mean `{close}`?"
    return (
        f"`type` names no check that data can describe: `{shortened(token)}`. A custom check or an "
        f"autoevals scorer is a Python object, so it needs a suite.py. {choices}"
    )
