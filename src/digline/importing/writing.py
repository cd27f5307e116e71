"""Writes an imported suite beside its configuration: all of it or, if it would not load, none."""

import json
import os
from importlib.resources import files
from pathlib import Path

from digline._util.files import format_path, write_text
from digline._util.secrets import scrub
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.importing.model import Configuration, ImportedCase, Table, is_script
from digline.importing.python_form import render_python
from digline.importing.toml_form import render_toml
from digline.load.loader import load_suite

_HELPER = "promptfoo_scripts.py"


def write_suite(config: Configuration) -> list[Path]:
    """Returns the files written, the suite's first. Raises `Refusal`."""
    folder = config.root.folder
    cases_name = "imported_cases.json" if os.path.lexists(folder / "cases.json") else "cases.json"
    if config.has_code:
        helper = files(__package__).joinpath(_HELPER).read_text(encoding="utf-8")
        texts = {"suite.py": render_python(config, cases_name), _HELPER: helper}
    else:
        texts = {"suite.toml": render_toml(config, cases_name)}
    texts[cases_name] = (
        json.dumps(list(map(_convert_case, config.cases)), indent=2, ensure_ascii=False) + "\n"
    )
    paths = [folder / name for name in texts]
    # The other form's suite file would share this one's baseline.
    wanted = dict.fromkeys([*paths, folder / "suite.py", folder / "suite.toml"])
    if taken := [format_path(path) for path in wanted if os.path.lexists(path)]:
        raise Refusal(f"nothing was written, so as not to overwrite {join_names(taken)}. Move it away first.")
    if any(scrub(text) != text for text in texts.values()):
        raise Refusal("nothing was written, since a prompt or a setting holds a key. Take it out first.")
    try:
        for path in paths:
            write_text(path, texts[path.name])
        for environment in config.environments:
            load_suite(paths[0], environment)
    except BaseException as error:
        for path in paths:
            path.unlink(missing_ok=True)
        if isinstance(error, Refusal):
            raise Refusal(f"nothing was written, since the suite would be refused:\n{error}") from None
        raise
    return paths


def _convert_case(case: ImportedCase) -> Table:
    entry = {"id": case.id, "vars": case.vars, **case.fields}
    if checks := [check for check in case.checks if not is_script(check)]:
        entry["assertions"] = checks
    if case.gaps:
        entry["suspended"] = scrub("; ".join(map(str, case.gaps)))
    return entry
