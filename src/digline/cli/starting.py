"""`init` and `schema`: help with writing a suite."""

import argparse
import shlex
from importlib.resources import files

from digline.cli.printing import say, say_json
from digline.core.errors import Refusal
from digline.core.wording import listed
from digline.load.editor_schema import build_cases_schema, build_suite_schema
from digline.run.files import write_text

_NEXT = """\
Wrote {written}.

Next:
  1. Run it:                  pytest {folder}
  2. Make it yours:           {edit}
  3. Record a baseline:       pytest {folder} --digline-promote
     and commit the .digline folder that this writes beside the suite.

From then on, `pytest` turns red when an answer gets worse.
`pytest -m "not digline"` runs your other tests without any model call."""

_EDITS = {
    "python": "in suite.py, have `target` call your application, then write your own cases",
    "toml": "set `url` in suite.toml, delete conftest.py, then write your own cases.json",
}


def schema(arguments: argparse.Namespace) -> int:
    say_json(build_suite_schema() if arguments.file == "suite" else build_cases_schema())
    return 0


def init(arguments: argparse.Namespace) -> int:
    form, folder = "toml" if arguments.toml else "python", arguments.folder
    templates = sorted((files("digline.cli") / "templates" / form).iterdir(), key=lambda each: each.name)
    contents = {folder / each.name.removesuffix(".in"): each.read_text("utf-8") for each in templates}
    # The other form's suite file would share this one's baseline.
    wanted = dict.fromkeys([*contents, folder / "suite.py", folder / "suite.toml"])
    if taken := [path for path in wanted if path.exists() or path.is_symlink()]:
        raise Refusal(f"nothing was written, so as not to overwrite {listed(taken)}. Name another folder.")
    for path, text in contents.items():
        write_text(path, text)
    say(
        _NEXT.format(
            written=", ".join(map(str, contents)), folder=shlex.quote(str(folder)), edit=_EDITS[form]
        )
    )
    return 0
