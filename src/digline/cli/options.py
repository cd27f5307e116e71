"""Reads options: those of the command, and those that pytest's configuration sets."""

import argparse
import math
import os
import shlex
from collections.abc import Callable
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


def make_number_type(
    words: str, convert: Callable[[str], float], least: int, most: float = math.inf
) -> Callable[[str], float]:
    """Returns a `type` for argparse that takes a finite number in a range. `words` describe such a number."""

    def read(text: str) -> float:
        try:
            value = convert(text)
            if least <= value <= most and value != math.inf:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"it takes {words}, not `{text}`")

    return read


def make_output_type(*suffixes: str) -> Callable[[str], Path]:
    def read(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"`{text}` must end in {' or '.join(suffixes)}")
        return Path(text)

    return read


def read_configured(suite_file: Path, name: str) -> list[str]:
    """Returns what pytest would take for `--digline-NAME`, in this folder and when given the suite file.

    Raises `OSError` or `ValueError`.
    """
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
        if isinstance(words, str):
            words = shlex.split(words)
        given, _ = parser.parse_known_args([*map(str, words), *shlex.split(os.getenv("PYTEST_ADDOPTS", ""))])
        for override in given.override_ini:
            key, _, value = override.partition("=")
            ini[key] = value
        chosen = given.value or ini.get(f"digline_{name.replace('-', '_')}")
        if chosen is not None:
            values.append(str(chosen))
    return values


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
    choices = []
    for word in words:
        choices.append(word.strip().lower() in _TRUE_WORDS)
        if word.strip().lower() not in _TRUE_WORDS + _FALSE_WORDS:
            raise Refusal(f"pytest's `digline_{name}` takes true or false, not `{word}`.")
    return any(choices)
