"""`load_cases`, which gives a Python suite the cases files of a TOML suite."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from digline.core.errors import Refusal
from digline.load.case_options import IN_PYTHON, CaseOptions
from digline.load.cases_file import CasesFile, read_cases
from digline.load.forms import CheckReader
from digline.load.locations import Location
from digline.load.python_suite import SUITE_IMPORT
from digline.run.case import Case


def load_cases(
    path: str | os.PathLike[str],
    columns: Mapping[str, str | Mapping[str, str]] | None = None,
    *,
    cases_path: str | None = None,
    cases_encoding: str | None = None,
    variables: Iterable[str] = (),
    parse: Literal["json"] | None = None,
) -> list[Case]:
    """Returns the cases in a file, read as the `[suite]` keys of these names would have it read.

    A relative path starts from the folder of the suite that is being loaded, or else from the working
    directory. `variables` spells names that a header writes otherwise, such as `orderId` for `Order ID`.
    """
    try:
        options = CaseOptions(columns, cases_path, cases_encoding)  # type: ignore[arg-type]
    except Refusal as refusal:
        raise Refusal(*refusal.problems, subject="load_cases") from None
    if parse not in ("json", None):
        raise Refusal('`parse` takes "json", or None.', subject="load_cases")
    importing = SUITE_IMPORT.get()
    file = (importing.folder if importing else Path.cwd()) / path
    location, found = Location(Path("load_cases")), CasesFile()
    names = {variables} if isinstance(variables, str) else set(variables)
    with location.catch_refusal():
        found = read_cases(
            file, location, options, CheckReader(), names or None, spelling=IN_PYTHON, parse=bool(parse)
        )
        if not (found.cases or location.problems):
            location.report(f"`{file.name}` holds no case. Add one.")
    if location.problems:
        raise location.to_refusal()
    if importing:
        importing.warnings += found.warnings
        importing.expected_fix = importing.expected_fix or found.expected_fix
    else:
        for warning in found.warnings:
            warnings.warn(warning.redacted or warning.message, stacklevel=2)
    return [case for case, _ in found.cases]
