"""What pytest's configuration sets, when it is run in this folder and when it is given the suite file."""

import argparse
import os
import shlex
from pathlib import Path
from typing import NoReturn

from digline._util.ci import find_ci_variable
from digline.core.errors import Refusal

# As pytest spells them.
_TRUE_WORDS = ("y", "yes", "t", "true", "on", "1")
_FALSE_WORDS = ("n", "no", "f", "false", "off", "0")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would exit 2, which here means "could not be judged".
        raise Refusal(f"{message}. See `{self.prog} --help`.")


def read_configured(suite_file: Path, name: str) -> list[str]:
    """Returns each value that `--digline-NAME` or else its ini key has. Raises `OSError` or `ValueError`."""
    from digline.plugin.compat import read_configuration  # pytest is slow to import.

    parser = Parser(prog="pytest", add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    parser.add_argument("-o", "--override-ini", action="append", default=[])
    if name in ("redact", "strict"):
        parser.add_argument(f"--digline-{name}", dest="value", action="store_const", const="true")
    else:
        parser.add_argument(f"--digline-{name}", dest="value")
    if name == "strict":
        parser.add_argument("--digline-no-strict", dest="value", action="store_const", const="false")
    values = []
    for folder in (Path.cwd(), suite_file.parent):
        ini = read_configuration(folder)
        words = ini.get("addopts", "")
        words = shlex.split(words) if isinstance(words, str) else list(map(str, words))
        given, _ = parser.parse_known_args(words + shlex.split(os.environ.get("PYTEST_ADDOPTS", "")))
        for override in given.override_ini:
            key, _, value = override.partition("=")
            ini[key] = value
        values.append(given.value or ini.get(f"digline_{name.replace('-', '_')}"))
    return [str(value) for value in values if value is not None]


def is_redaction_configured(suite_file: Path) -> bool:
    try:
        return _is_any_true("redact", read_configured(suite_file, "redact"))
    except (OSError, ValueError) as error:
        raise Refusal(
            f"pytest's configuration may ask for redaction, but cannot be read: {str(error).rstrip('.')}. "
            "Mend it, or give --redact or --no-redact."
        ) from None


def is_strict_by_default(suite_file: Path) -> bool:
    try:
        words = read_configured(suite_file, "strict")
    except (OSError, ValueError):
        words = []  # pytest itself would not start. Only redaction is worth refusing a stored run for.
    if words:
        return _is_any_true("strict", words)
    return find_ci_variable() is not None


def _is_any_true(name: str, words: list[str]) -> bool:
    for word in words:
        if word.strip().lower() not in _TRUE_WORDS + _FALSE_WORDS:
            raise Refusal(f"pytest's `digline_{name}` takes true or false, not `{word}`.")
    return any(word.strip().lower() in _TRUE_WORDS for word in words)
