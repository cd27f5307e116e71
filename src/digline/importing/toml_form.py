"""Writes a configuration as `suite.toml`."""

import json
import re
from typing import Any

from digline.importing.model import Configuration, Table


def render_toml(config: Configuration, cases_name: str) -> str:
    (_, own), *others = config.environments.items()
    blocks = [
        f"# Imported from {_write_text(config.root.location.file.name)}.",
        _write_table("[suite]", {**config.settings, "cases": cases_name}),
        _write_table("[target]", own.target),
    ]
    for name, environment in others:
        if own.target.keys() - environment.target.keys():
            blocks.append(_write_table(f"[env.{_write_key(name)}]", {"inherit": False}))
        blocks.append(_write_table(f"[env.{_write_key(name)}.target]", environment.target))
    for check in config.checks:
        blocks.append(_write_table("[[assertions]]", check))
    return "\n\n".join(blocks) + "\n"


def _write_table(heading: str, table: Table) -> str:
    return "\n".join([heading, *_write_pairs(table)])


def _write_pairs(table: Table) -> list[str]:
    return [f"{_write_key(key)} = {_write(value)}" for key, value in table.items() if value is not None]


def _write_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _write_text(key)


def _write(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_write_pairs(value)) + " }"
    if isinstance(value, list):
        if any(isinstance(item, dict) for item in value):
            return "[\n" + "".join(f"  {_write(item)},\n" for item in value) + "]"
        return "[" + ", ".join(map(_write, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if "\n" not in value:
        return _write_text(value)
    return '"""\n' + "\n".join(_write_text(line)[1:-1] for line in value.split("\n")) + '"""'


def _write_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
