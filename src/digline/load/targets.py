"""The `[target]` table, and the `[env.NAME.target]` tables that vary it."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from digline.core.errors import Refusal
from digline.core.wording import described, near_miss
from digline.load.forms import Form, Reader, is_table, report_unknown
from digline.load.perimeter import declared_file
from digline.load.places import Place
from digline.providers.registry import Provider, provider_named, split_coordinate
from digline.run.target import BuiltInTarget
from digline.targets import HttpTarget, ModelPrice

_WITHHELD = {
    "api_key": "a suite file gets committed, so each provider's SDK reads its key from the environment.",
    "client": "a client is a Python object, which a test passes in. Write a suite.py for that.",
    "request": "a body that is computed needs a function. Use `[target.body]`, or write a suite.py.",
}
_HTTP_WITHHELD = {
    **_WITHHELD,
    "api_key": 'a suite file gets committed. Put "${DIGLINE_NAME}" in `headers`, and set that variable.',
    "pricing": "an `http` target reads what a call cost from the reply. Use `cost_path`.",
}
_PROVIDER_WITHHELD = {**_WITHHELD, "model": 'it is the second half of `provider = "provider/model"`.'}

HTTP: Form[BuiltInTarget] = Form(HttpTarget, "an `http` target", _HTTP_WITHHELD, choosers=("type",))
PRICE = Form(ModelPrice, "`pricing`")


@cache
def provider_form(target: type[BuiltInTarget], name: str) -> Form[BuiltInTarget]:
    return Form(target, f"a target of `{name}`", _PROVIDER_WITHHELD, choosers=("type", "provider"))


def read_target(table: Any, place: Place) -> BuiltInTarget | None:
    if not is_table(table, place, "`target`"):
        return None
    if table.get("type") == "http":
        return HTTP.build(table, place, _file_readers(HTTP))
    if table.get("type") != "provider":
        place.at("type").report(_unknown_type(table.get("type")))
        return None
    with place.at("provider").reporting():
        if not isinstance(table.get("provider"), str):
            raise Refusal('a `provider` target needs `provider = "provider/model"`, as text. Add it.')
        name, model = split_coordinate(table["provider"])
        return _provider_target(table, place, provider_named(name), model)
    return None


def read_environment(name: str, table: Any, base: Any, place: Place) -> BuiltInTarget | None:
    """The target of one `[env.NAME]` table: the suite's, with the keys that it replaces."""
    if not is_table(table, place, "an environment"):
        return None
    for key in sorted(table.keys() - {"target"}):
        report_unknown(key, ["target"], place, "an environment", {})
    changes = table.get("target", {})
    place = place.at("target", entry=f"[env.{name}.target]")
    if not is_table(changes, place, "`target`") or not isinstance(base, dict):
        return None
    # The keys of one type of target mean nothing to the other.
    kept = base if changes.get("type") in (None, base.get("type")) else {}
    own = replace(place, findings=[])
    target = read_target({**kept, **changes}, own)
    said = {finding.message for finding in place.findings if finding.place.address[:1] == ("target",)}
    place.findings.extend(finding for finding in own.findings if finding.message not in said)
    return target


def _provider_target(table: Any, place: Place, provider: Provider, model: str) -> BuiltInTarget | None:
    def read_pricing(table: Any, place: Place) -> Any:
        price = PRICE.build(table, place, {})
        return provider.pricing.override(model, price) if price else None

    form = provider_form(provider.target, provider.name)
    return form.build(table, place, {**_file_readers(form), "pricing": read_pricing}, model=model)


def _file_readers(form: Form[BuiltInTarget]) -> dict[str, Reader]:
    return {key: read_path for key in form.rules if key.endswith("_file")}


def read_path(value: object, place: Place) -> Path:
    if not isinstance(value, str) or not value:
        raise Refusal(f"`{place.address[-1]}` takes a file's path, not {described(value)}.")
    return declared_file(place.file.parent, value)


def _unknown_type(token: object) -> str:
    found = "is missing" if token is None else f"is {described(token)}"
    close = near_miss(token, ["http", "provider"]) if isinstance(token, str) else None
    fix = f"Did you mean `{close}`?" if close else "A target that is a function needs a suite.py."
    return f'`type` takes "http" or "provider", and it {found}. {fix}'
