"""Reads from pytest's configuration whether output is redacted, so that the command is too."""

import argparse
import os
import shlex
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
    from digline.plugin.compat import read_configuration

    try:
        return any(_asks_to_redact(read_configuration(each)) for each in (Path.cwd(), suite_file.parent))
    except (OSError, ValueError) as error:
        raise Refusal(
            f"pytest's configuration may ask for redaction, but cannot be read: {error}. "
            "Mend it, or give --redact or --no-redact."
        ) from None


class _OptionsParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _asks_to_redact(settings: dict[str, Any]) -> bool:
    parser = _OptionsParser(add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    parser.add_argument("--digline-redact", action="store_true")
    parser.add_argument("-o", "--override-ini", action="append", default=[])
    added = settings.get("addopts", "")
    words = shlex.split(added) if isinstance(added, str) else list(map(str, added))
    options = parser.parse_known_args([*words, *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))])[0]
    overrides = dict(each.partition("=")[::2] for each in options.override_ini)
    value = str({**settings, **overrides}.get("digline_redact", False))
    if (is_set := _BOOLEANS.get(value.strip().lower())) is None:
        raise ValueError(f"`digline_redact` takes true or false, not `{value}`")
    return options.digline_redact or is_set
