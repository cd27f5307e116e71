"""JSON Schemas with which editors complete and check suite and cases files.

They are made from the forms that the loader reads with, so a new check or parameter appears by itself.
Draft 7 is the one that TOML and JSON editors all read.
"""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from digline.core.catalogue import CHECK_TYPES
from digline.core.fields import takes
from digline.load.assembly import SUITE
from digline.load.cases import CALIBRATION, CASE
from digline.load.checks import check_form
from digline.load.forms import Form
from digline.load.targets import HTTP, PRICE, provider_form
from digline.providers.registry import provider_named, provider_names
from digline.run.suite import FolderName

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-07/schema#"
_CHECK = {"$ref": "#/definitions/check"}
_COORDINATE = {"type": "string", "pattern": "^[^/]+/.+", "description": 'A model, as "provider/model".'}


def suite_schema() -> Schema:
    cases = {"type": "string", "description": "The cases file: JSON, JSON Lines, CSV or TSV."}
    environment = _closed({"target": _changed_target()}, [], "Another place where the suite runs.")
    parts = {
        "suite": _table(SUITE, {"cases": cases}),
        "target": _target(),
        "assertions": {"type": "array", "items": _CHECK, "description": "The checks and aggregates."},
        "env": {
            "type": "object",
            "propertyNames": dict(takes(FolderName).schema),
            "additionalProperties": environment,
        },
    }
    return _document(
        "digline suite", _closed(parts, ["suite", "target"], "A suite.toml."), CHECK_TYPES, nullable=False
    )


def cases_schema() -> Schema:
    message = _closed({"role": {"type": "string"}, "content": {"type": "string"}}, ["role", "content"], "")
    output = {"type": ["string", "object", "array"], "items": message, "description": "The fixed answer."}
    special = {
        "calibration": _table(CALIBRATION, {"output": output}, nullable=True),
        "assertions": {"type": "array", "items": _CHECK, "description": "Checks for this case alone."},
    }
    cases = {"type": "array", "minItems": 1, "items": _table(CASE, special, nullable=True)}
    per_case = [token for token in CHECK_TYPES if check_form(token).cls.KIND != "aggregate"]
    return _document("digline cases", cases, per_case, nullable=True)


def _document(title: str, body: Schema, checks: Iterable[str], nullable: bool) -> Schema:
    special = {"inner": _CHECK, "judge": _COORDINATE}
    tables = {
        name: _table(check_form(name), {"type": {"const": name}, **special}, nullable) for name in checks
    }
    return {"$schema": _DRAFT, "title": title, **body, "definitions": {"check": _by_type(tables)}}


def _provider_tables() -> dict[str, Schema]:
    special = {"type": {"const": "provider"}, "provider": _COORDINATE, "pricing": _table(PRICE, {})}
    forms = {name: provider_form(provider_named(name).target, name) for name in provider_names()}
    return {name: _table(form, special) for name, form in forms.items()}


def _target() -> Schema:
    tables = _provider_tables()
    provider = {
        "required": ["provider"],
        "properties": {"provider": {**_COORDINATE, "pattern": f"^({'|'.join(tables)})/.+"}},
        "allOf": [_when("provider", {"pattern": f"^{name}/"}, table) for name, table in tables.items()],
    }
    http = _table(HTTP, {"type": {"const": "http"}})
    http["required"].append("body")  # Optional in Python only, where `request` can stand in.
    return _by_type({"http": http, "provider": provider})


def _changed_target() -> Schema:
    """A schema cannot see which type of target is being changed, so it allows the keys of any."""
    keys: dict[str, list[Schema]] = {}
    for table in (_table(HTTP, {"type": {"const": "http"}}), *_provider_tables().values()):
        for key, schema in table["properties"].items():
            if schema not in keys.setdefault(key, []):
                keys[key].append(schema)
    properties = {key: each[0] if len(each) == 1 else {"anyOf": each} for key, each in keys.items()}
    return _closed(properties, [], "Keys that replace those of `[target]`.")


def _by_type(tables: Mapping[str, Schema]) -> Schema:
    # With `oneOf`, an editor would list the failures of every other type beside the real one.
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"enum": list(tables)}},
        "allOf": [_when("type", {"const": token}, table) for token, table in tables.items()],
    }


def _when(key: str, matches: Schema, table: Schema) -> Schema:
    return {"if": {"required": [key], "properties": {key: matches}}, "then": table}


def _table(form: Form[Any], special: Mapping[str, Any], nullable: bool = False) -> Schema:
    """`special` describes the keys that a file writes differently. TOML has no null; JSON is `nullable`."""
    properties = {key: special[key] for key in form.choosers}
    for field in form.fields:
        schema = special.get(field.name) or _parameter(form, field)
        if nullable and field.default is None:
            schema = {"description": schema.get("description", ""), "anyOf": [schema, {"type": "null"}]}
        properties[field.name] = schema
    return _closed(properties, [*form.choosers, *form.required], _summary(form.cls))


def _parameter(form: Form[Any], field: "dataclasses.Field[Any]") -> Schema:
    rule = form.rules[field.name]
    schema = {**rule.schema, "description": f"Takes {rule.words}."}
    if isinstance(field.default, str | int | float) and field.default != "":
        schema["default"] = field.default
    return schema


def _closed(properties: Mapping[str, Any], required: list[str], description: str) -> Schema:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return {"description": description, **schema} if description else schema


def _summary(cls: type) -> str:
    text = inspect.getdoc(cls) or ""
    # A dataclass without a docstring is given its signature as one.
    return "" if text.startswith(f"{cls.__name__}(") else " ".join(text.partition("\n\n")[0].split())
