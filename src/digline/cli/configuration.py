"""Reads from pytest's configuration whether to redact and how much to spend, so the command does the same."""

import argparse
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from digline.core.errors import Refusal

# pytest's spellings.
_BOOLEANS = {
    **dict.fromkeys(("y", "yes", "t", "true", "on", "1"), True),
    **dict.fromkeys(("n", "no", "f", "false", "off", "0"), False),
}


def is_redaction_configured(suite_file: Path) -> bool:
    """Tells whether pytest would redact, either when run in this folder or when given the suite file."""
    try:
        return any(map(_asks_to_redact, _read_configurations(suite_file)))
    except (OSError, ValueError) as error:
        raise Refusal(
            f"pytest's configuration may ask for redaction, but cannot be read: {error}. "
            "Mend it, or give --redact or --no-redact."
        ) from None


def read_configured_values(suite_file: Path, name: str) -> list[str]:
    """Returns what pytest would take for `--digline-NAME`, in this folder and when given the suite file.

    Raises `OSError` or `ValueError`.
    """
    values = []
    for settings in _read_configurations(suite_file):
        option, ini_value = _read_setting(settings, name, "store")
        values.append(ini_value if option is None else option)
    return [str(each) for each in values if each is not None]


def _read_configurations(suite_file: Path) -> Iterator[dict[str, Any]]:
    from digline.plugin.compat import read_configuration

    return map(read_configuration, (Path.cwd(), suite_file.parent))


class _OptionsParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _read_setting(settings: dict[str, Any], name: str, action: str) -> tuple[Any, Any]:
    """Returns the option as `addopts` and `PYTEST_ADDOPTS` give it, and the value of its ini key."""
    parser = _OptionsParser(add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    parser.add_argument(f"--digline-{name}", action=action, dest="option")
    parser.add_argument("-o", "--override-ini", action="append", default=[])
    added = settings.get("addopts", "")
    words = shlex.split(added) if isinstance(added, str) else list(map(str, added))
    options = parser.parse_known_args([*words, *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))])[0]
    overrides = dict(each.partition("=")[::2] for each in options.override_ini)
    return options.option, {**settings, **overrides}.get(f"digline_{name.replace('-', '_')}")


def _asks_to_redact(settings: dict[str, Any]) -> bool:
    option, value = _read_setting(settings, "redact", "store_true")
    if (is_set := value is not None and _BOOLEANS.get(str(value).strip().lower())) is None:
        raise ValueError(f"`digline_redact` takes true or false, not `{value}`")
    return option or is_set
