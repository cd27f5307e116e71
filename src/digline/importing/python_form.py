"""Writes an imported configuration as a `suite.py`, which is the form for one that holds scripts.

The suite says what `toml_form` would, as calls. `promptfoo_scripts.py` is copied beside it to run the
scripts. Whatever comes from the configuration is written by `repr`, so none of it can become code.
"""

import math
from textwrap import indent
from typing import Any

from digline.importing.model import SCRIPTS, Configuration, Environment, Table, is_script
from digline.load.forms import CHECK_TYPES
from digline.providers.registry import split_coordinate

_WIDTH = 80
_IMPORTS = (
    "import digline\nimport promptfoo_scripts as promptfoo\nfrom digline.providers import find_provider"
)


class _Source(str):
    """An expression of our own, which is written as it is."""


def render_python(config: Configuration, cases_name: str) -> str:
    targets = {name: _convert_target(environment) for name, environment in config.environments.items()}
    scripts = {}
    for case in config.cases:
        if own := list(filter(is_script, case.checks)):
            scripts[case.id] = list(map(_convert_check, own))
    arguments = [_call("digline.load_cases", cases_name), _Source("scripts")]
    if "files" in config.settings:
        arguments.append(config.settings["files"])
    settings = dict(config.settings)
    if others := list(targets)[1:]:
        settings["environments"] = others
    settings["assertions"] = list(map(_convert_check, config.checks))
    settings["cases"] = _call("promptfoo.add_scripts", *arguments)
    paragraphs = [
        '"""Written by `digline import`, and yours to edit."""',
        _IMPORTS,
        f"# The target of each environment.\ntarget = {_write(targets)}",
        f"# The scripts of single cases, by the case's id.\nscripts = {_write(scripts)}",
        f"suite = {_call('digline.Suite', **settings)}\n",
    ]
    return "\n\n".join(paragraphs)


def _convert_check(table: Table) -> _Source:
    keywords = dict(table)
    kind = keywords.pop("type")
    if kind in SCRIPTS:
        return _call(f"promptfoo.{SCRIPTS[kind]}", **keywords)
    if "inner" in table:
        keywords["inner"] = _convert_check(table["inner"])
    if "checks" in table:
        keywords["checks"] = list(map(_convert_check, table["checks"]))
    if "judge" in table:
        vendor, model = split_coordinate(table["judge"])
        factory = "claim_judge" if kind == "faithfulness" else "judge"
        keywords["judge"] = _call(f"find_provider({vendor!r}).{factory}", model=model)
    return _call(f"digline.{CHECK_TYPES[kind].__name__}", **keywords)


def _convert_target(environment: Environment) -> _Source:
    keywords = dict(environment.target)
    del keywords["type"]
    vendor, model = split_coordinate(keywords.pop("provider"))
    provider = f"find_provider({vendor!r})"
    if "prompt_file" in keywords:  # In Python, a relative path starts from the working directory.
        keywords["prompt_file"] = _Source(f"promptfoo.FOLDER / {keywords['prompt_file']!r}")
    if "pricing" in keywords:
        price = _call("digline.ModelPrice", **keywords["pricing"])
        keywords["pricing"] = _call(f"{provider}.pricing.override", model, price)
    if environment.script is None:
        return _call(f"{provider}.target", model=model, **keywords)
    target = _call(f"{provider}.target", model=model, prompt="(built by the script)", **keywords)
    return _call("promptfoo.BuiltPrompt", _convert_check(environment.script), target, environment.provider)


def _call(function: str, /, *positional: Any, **keywords: Any) -> _Source:
    """The keywords are the importer's own names, and never the configuration's."""
    named = [f"{key}={_write(value)}" for key, value in keywords.items()]
    return _enclose(f"{function}(", [*map(_write, positional), *named], ")")


def _write(value: Any) -> str:
    if isinstance(value, _Source):
        return value
    if isinstance(value, dict):
        return _enclose("{", [f"{key!r}: {_write(member)}" for key, member in value.items()], "}")
    if isinstance(value, list):
        return _enclose("[", list(map(_write, value)), "]")
    if isinstance(value, str) and "\n" in value.rstrip("\n"):
        return "(\n" + "".join(f"    {line!r}\n" for line in value.splitlines(keepends=True)) + ")"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)


def _enclose(opening: str, members: list[str], closing: str) -> _Source:
    """Writes the members on one line if they fit, and else each on its own."""
    body = ", ".join(members)
    if len(opening + body) > _WIDTH or "\n" in body:
        body = "\n" + indent(",\n".join(members), "    ") + ",\n"
    return _Source(opening + body + closing)
