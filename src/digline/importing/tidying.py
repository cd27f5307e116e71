"""What can be settled only once all the cases are read."""

from collections.abc import Iterator
from statistics import mode

from digline._util.files import make_relative
from digline._util.secrets import scrub
from digline.core.data import to_data
from digline.core.wording import make_unique
from digline.importing.document import keep_keys
from digline.importing.model import Configuration, ImportedCase, Table
from digline.importing.prompts import Prompt, is_in_project
from digline.load.cases.ids import PENDING_ID, assign_ids
from digline.run.case import Case

_ANY_ANSWER = {"type": "length", "name": "answers", "minimum": 1}


def keep_files(config: Configuration, prompts: list[Prompt]) -> None:
    """Leaves a variable in its files if every case has one and every prompt reads it.

    Otherwise the cases hold the text.
    """
    folder = config.root.folder
    for name in sorted({name for case in config.cases for name in case.files}):
        cases = [case for case in config.cases if name in case.vars or name in case.files]
        with_file = {case for case in cases if name in case.files and is_in_project(case.files[name], folder)}
        is_media = any(name not in case.vars for case in cases)
        is_sent = all(name in prompt.variables for prompt in prompts)
        # A script reads text, not a path.
        if not is_media and (len(with_file) < len(cases) or not is_sent or config.has_code):
            continue
        config.settings.setdefault("files", []).append(name)
        for case in cases:
            if case in with_file:
                case.vars[name] = make_relative(case.files[name], folder)
            else:
                case.vars.pop(name, None)
                case.gaps.append(case.node.gap(f"`{name}` must be a file of this project in every test"))


def hide_keys(cases: list[ImportedCase]) -> None:
    """Masks a key that a test holds, and suspends that test, which is no longer the same."""
    for case in cases:
        keep_keys([case.vars, case.checks])  # A template may have put one together.
    for case in cases:
        data = [case.vars, case.checks, case.fields]
        masked = to_data(data, lambda value: scrub(value) if isinstance(value, str) else value, scrub)
        if masked != data:
            case.vars, case.checks, case.fields = masked
            case.gaps.append(case.node.gap("the test holds a key, which is never copied"))


def name_cases(cases: list[ImportedCase]) -> None:
    """Makes the ids unique. A test with no description gets the id that a cases file would derive."""
    unnamed = [case for case in cases if not case.id]
    derived = [Case(PENDING_ID, case.vars, derived_id=PENDING_ID) for case in unnamed]
    assign_ids(derived, "")
    for case, named in zip(unnamed, derived, strict=True):
        case.id = named.id
    taken: set[str] = set()
    for case in cases:
        case.id = make_unique(case.id, taken)
        taken.add(case.id)


def share_checks(config: Configuration) -> None:
    """Moves to the suite its commonest judge, and the checks that every case has."""
    judged: list[Table] = []
    for case in config.cases:
        if not case.checks:
            case.checks.append(dict(_ANY_ANSWER))
        judged += _find_judged(case.checks)
    if judged:
        config.settings["judge"] = mode(check["judge"] for check in judged)
    for check in judged:
        if check["judge"] == config.settings["judge"]:
            del check["judge"]
    if len(config.cases) < 2:
        return
    for check in list(config.cases[0].checks):
        # TOML has no null.
        if all(check in case.checks for case in config.cases) and "None" not in repr(check):
            config.checks.append(check)
            for case in config.cases:
                case.checks.remove(check)


def _find_judged(checks: list[Table]) -> Iterator[Table]:
    for check in checks:
        if "judge" in check:
            yield check
        if "inner" in check:
            yield from _find_judged([check["inner"]])
        yield from _find_judged(check.get("checks", []))
