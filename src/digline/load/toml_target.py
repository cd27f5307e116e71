"""Builds targets from a TOML suite's `[target]` table, and from the `[env.NAME.target]` overrides."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from digline.core.errors import Refusal
from digline.core.wording import described, near_miss
from digline.load.declared_files import resolve_declared_file
from digline.load.forms import NO_API_KEY, Form, Reader, report_unknown_key, require_table
from digline.load.locations import Location
from digline.providers.registry import Provider, find_provider, split_coordinate
from digline.run.target import BuiltInTarget
from digline.targets import HttpTarget, ModelPrice

_FORBIDDEN = {
    "api_key": NO_API_KEY,
    "client": "a client is a Python object, which a test passes in. Write a suite.py for that.",
    "request": "a body that is computed needs a function. Use `[target.body]`, or write a suite.py.",
}
_HTTP_FORBIDDEN = {
    **_FORBIDDEN,
    "api_key": 'a suite file gets committed. Put "${DIGLINE_NAME}" in `headers`, and set that variable.',
    "pricing": "an `http` target reads what a call cost from the reply. Use `cost_path`.",
}
_PROVIDER_FORBIDDEN = {**_FORBIDDEN, "model": 'it is the second half of `provider = "provider/model"`.'}

HTTP_FORM = Form(HttpTarget, "an `http` target", _HTTP_FORBIDDEN, discriminators=("type",))
PRICE_FORM = Form(ModelPrice, "`pricing`")


@cache
def get_provider_form(target: type[BuiltInTarget], name: str) -> Form[BuiltInTarget]:
    return Form(target, f"a target of `{name}`", _PROVIDER_FORBIDDEN, discriminators=("type", "provider"))


def read_target(table: Any, location: Location) -> BuiltInTarget | None:
    if not require_table(table, location, "`target`"):
        return None
    if table.get("type") == "http":
        return HTTP_FORM.build(table, location, _make_path_readers(HTTP_FORM))
    if table.get("type") != "provider":
        location.at("type").report(_explain_unknown_type(table.get("type")))
        return None
    with location.at("provider").catch_refusal():
        if not isinstance(table.get("provider"), str):
            raise Refusal('a `provider` target needs `provider = "provider/model"`, as text. Add it.')
        name, model = split_coordinate(table["provider"])
        return _read_provider_target(table, location, find_provider(name), model)
    return None


def read_environment(name: str, table: Any, base: Any, location: Location) -> BuiltInTarget | None:
    """Returns the target of `[env.NAME]`: the `[target]` table `base`, with the keys that it overrides."""
    if not require_table(table, location, "an environment"):
        return None
    for key in sorted(table.keys() - {"target"}):
        report_unknown_key(key, ["target"], location, "an environment", {})
    changes = table.get("target", {})
    location = location.at("target", label=f"[env.{name}.target]")
    if not require_table(changes, location, "`target`") or not isinstance(base, dict):
        return None
    # The keys of one type of target mean nothing to the other.
    kept = base if changes.get("type") in (None, base.get("type")) else {}
    # A problem inherited from `[target]` has been reported there, and is not repeated.
    scratch = replace(location, problems=[])
    target = read_target({**kept, **changes}, scratch)
    reported = {each.message for each in location.problems if each.location.key_path[:1] == ("target",)}
    location.problems.extend(each for each in scratch.problems if each.message not in reported)
    return target


def _read_provider_target(
    table: Any, location: Location, provider: Provider, model: str
) -> BuiltInTarget | None:
    def read_pricing(table: Any, location: Location) -> Any:
        price = PRICE_FORM.build(table, location, {})
        return provider.pricing.override(model, price) if price else None

    form = get_provider_form(provider.target, provider.name)
    return form.build(table, location, {**_make_path_readers(form), "pricing": read_pricing}, model=model)


def _make_path_readers(form: Form[Any]) -> dict[str, Reader]:
    return {key: read_path for key in form.rules if key.endswith("_file")}


def read_path(value: object, location: Location) -> Path:
    """Reads the value of a key that names a file, relative to the suite's folder."""
    if not isinstance(value, str) or not value:
        raise Refusal(f"`{location.key_path[-1]}` takes a file's path, not {described(value)}.")
    return resolve_declared_file(location.file.parent, value)


def _explain_unknown_type(token: object) -> str:
    found = "is missing" if token is None else f"is {described(token)}"
    close = near_miss(token, ["http", "provider"]) if isinstance(token, str) else None
    fix = f"Did you mean `{close}`?" if close else "A target that is a function needs a suite.py."
    return f'`type` takes "http" or "provider", and it {found}. {fix}'
