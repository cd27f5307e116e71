"""The verb `add`: chooses new cases, shows them, and appends them to a cases file.

They are the new questions of a log, or a simulated user's conversation with `turns` in place of `user`. Once
the file is written, the suite is loaded again. Unless it has gained just those cases, and no other has
changed, the file is put back and the cases are left for the user to paste.
"""

import ast
import random
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from digline._util.files import format_path, read_text, write_bytes
from digline.checks.aggregates import Aggregate, Classification
from digline.checks.reading import list_readers_of_expected
from digline.cli.common import ChosenSuite, print_text
from digline.cli.options import make_number_type
from digline.core.base import CannotJudge
from digline.core.errors import Refusal
from digline.core.files import File
from digline.core.wording import join_names, make_unique, pluralize
from digline.load.cases.append import Record, extend, format_rows, format_value, map_back
from digline.load.cases.ids import PENDING_ID, assign_ids, describe_question
from digline.load.cases.logs import read_last_message, read_log
from digline.load.cases.options import CaseOptions
from digline.load.cases.tables import describe_lines
from digline.load.detect import get_called_name
from digline.load.needs import list_unmet_needs
from digline.run.case import Case, list_recorded
from digline.run.masking import Masker, list_texts
from digline.run.results import Answer
from digline.run.suite import LoadedSuite, WrittenCases
from digline.run.target import BuiltInTarget
from digline.store.runs import StoredRun

_LOG_OPTIONS = ("keep", "column", "path", "encoding", "sample", "seed")
_LOGGED_FIELDS = ("vars", "turns", "expected", "context", "metadata", "group", "label", "tags", "id")
_REPLACED = ("id", "turns", "user")
"""What a frozen case does not take from the old one."""
_PASTE = "# Add this to the suite's cases:"


def declare_add_options(add: ArgumentParser, run_help: str) -> None:
    origin = add.add_mutually_exclusive_group(required=True)
    origin.add_argument("--from", dest="log", type=Path, help="a log, in any format of a cases file")
    origin.add_argument("--from-run", metavar="RUN", help=run_help)
    add.add_argument("--case", metavar="ID", help="with --from-run: a case that has a `user`")
    add.add_argument("--keep", action="append", metavar="NAME", help="a variable to take (repeatable)")
    add.add_argument(
        "--column", action="append", metavar="FIELD=COLUMN", help="such as vars.question=input (repeatable)"
    )
    add.add_argument("--path", help="the dotted path of the log's list, or its sheet")
    add.add_argument("--encoding", help="the log's encoding, if it is not Unicode")
    count = make_number_type("a number from 1 up", int, 1)
    add.add_argument("--sample", type=count, metavar="N", help="take N of the new questions at random")
    add.add_argument("--seed", type=int, help="draw another sample")
    add.add_argument("--tag", action="append", default=[], help="a tag for the new cases (repeatable)")
    add.add_argument("--to", type=Path, metavar="FILE", help="which of several cases files to add to")
    add.add_argument("--dry-run", action="store_true", help="show the cases, and write nothing")


def add_case_verb(arguments: Namespace) -> int:
    if bool(arguments.from_run) != bool(arguments.case):
        raise Refusal("--from-run and --case go together. Give both, or --from LOG alone.")
    for name in _LOG_OPTIONS:
        if arguments.from_run and getattr(arguments, name) is not None:
            raise Refusal(f"--{name} is for --from LOG. Remove it.")
    if not all(map(str.strip, arguments.tag)):
        raise Refusal("--tag is empty. Give a name.")
    add = _add_from_log if arguments.log else _freeze
    add(arguments, ChosenSuite.of(arguments))
    return 0


def _add_to_file(
    records: list[Record], written: WrittenCases, arguments: Namespace, chosen: ChosenSuite
) -> None:
    """Shows the cases, and appends them if it can."""
    name = format_path(written.file)
    count = pluralize(len(records), "case")
    rows = []
    unplaced: dict[str, None] = {}
    for record in records:
        row, left_out = map_back(record, written)
        rows.append(row)
        unplaced |= dict.fromkeys(left_out)
    text = format_rows(rows, written) if all(rows) else "\n".join(map(format_value, records))
    if unplaced:
        why = f"it has no column for {join_names(unplaced)}."
        if "tags" in unplaced:
            why += " A table's tags need `tags` in `columns`."
        _print_to_paste(chosen, f"# Not added to {name}: {why} Add it and try again, or paste these:", text)
        return
    if not chosen.redact:
        print_text(f"# For {name}:\n{text}")
    if arguments.dry_run:
        print_text(f"# Would add {count}. Nothing was written.")
    elif sys.stdin and sys.stdin.isatty() and sys.stdout.isatty() and not _confirm(f"Add {count} to {name}?"):
        print_text("# Nothing was written.")
    else:
        try:
            ids = _append(records, rows, written, arguments, chosen)
        except Refusal as refusal:
            why = "\n# ".join(str(refusal).splitlines())
            _print_to_paste(chosen, f"# Not added to {name}: {why}", "# Paste the lines above.")
        else:
            print_text(f"Added {count} to {name}: {join_names(ids, most=3)}.")


def _confirm(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _print_to_paste(chosen: ChosenSuite, heading: str, text: str) -> None:
    if chosen.redact:
        raise Refusal("these cases can only be printed, which redaction forbids. Give --no-redact.")
    print_text(f"{heading}\n{text}")


def _append(
    records: list[Record], rows: list[Record], written: WrittenCases, arguments: Namespace, old: ChosenSuite
) -> list[str]:
    """Writes the file and returns the new ids. Raises `Refusal`, with the file as it was."""
    before, after = extend(written, rows)
    write_bytes(written.file, after)
    try:
        new = ChosenSuite.of(arguments)
        known = old.spec.config.cases
        if any(new.spec.config.cases.get(case_id) != spec for case_id, spec in known.items()):
            raise Refusal("that would change another case.")
        added = [case for case in new.loaded.suite.cases if case.id not in known]
        if len(added) != len(records) or not all(map(partial(_is_read_back, old), added, records)):
            raise Refusal("the suite would not read them as they are.")
    except BaseException:
        write_bytes(written.file, before)
        raise
    return [case.id for case in added]


def _is_read_back(chosen: ChosenSuite, case: Case, record: Record) -> bool:
    """A Python suite may give a case more variables, and a path is read as its file."""
    wanted = _build_case(record)
    names = wanted.vars.keys() - set(chosen.loaded.suite.files)
    return _describe(case, names) == _describe(wanted, names) and set(wanted.tags) <= set(case.tags)


def _build_case(record: Record) -> Case:
    fields = {name: record[name] for name in record.keys() & {*_LOGGED_FIELDS, "without", "suspended"}}
    return Case(**{"id": PENDING_ID, **fields})


def _describe(case: Case, names: Iterable[str], masker: Masker | None = None) -> str:
    variables = {}
    for name in case.vars.keys() & names:
        value = case.vars[name]
        variables[name] = value.name if isinstance(value, File) else value  # A log has only its path.
    turns = [getattr(turn, "content", turn) for turn in case.turns]
    if masker:
        variables, turns = masker.record([variables, turns])
    return describe_question(variables, turns)


def _choose_file(loaded: LoadedSuite, to: Path | None) -> WrittenCases | None:
    files = [written for path, written in loaded.written.items() if not to or path.resolve() == to.resolve()]
    if len(files) > 1 or (to and not files):
        names = join_names(map(format_path, loaded.written)) or "none"
        raise Refusal(f"give --to with one of the suite's cases files. It has {names}.")
    return files[0] if files else None


def _add_from_log(arguments: Namespace, chosen: ChosenSuite) -> None:
    loaded = chosen.loaded
    written = _choose_file(loaded, arguments.to)
    options = _read_log_options(arguments)
    asked = [case for case in loaded.suite.cases if not case.calibration]
    wanted = _list_wanted(loaded, asked, arguments.keep or [], options.columns or {})
    log = read_log(arguments.log, options, wanted, (written and written.columns) or {})
    names = [name.removeprefix("vars.") for name in log.sources if name.startswith("vars.")]
    records, skipped = _select_new(log.records, names, asked, loaded)

    sources = ", ".join(f"`{name}` from `{source}`" for name, source in log.sources.items())
    print_text(f"# Read {pluralize(len(log.records), 'record')} of {format_path(arguments.log)}: {sources}.")
    if log.broken_lines:
        print_text(f"# Could not read {describe_lines(log.broken_lines)}.")
    counts = ", ".join(f"{count:,} {why}" for why, count in {"new": len(records), **skipped}.items())
    print_text(f"# {counts}.")
    if arguments.sample and arguments.sample < len(records):
        drawn = random.Random(arguments.seed or 0).sample(range(len(records)), arguments.sample)
        records = [records[index] for index in sorted(drawn)]
    for record in records:
        _add_tags(record, arguments.tag)
    notes = Counter(_set_aside_unmet(record, loaded, written) for record in records)
    if not records:
        print_text("# Nothing to add.")
    elif written:
        _add_to_file(records, written, arguments, chosen)
    else:
        _print_to_paste(chosen, _PASTE, _format_new_cases(records))
    for note in filter(None, notes):
        print_text(f"# In {pluralize(notes[note], 'new case')}: {note}")


def _read_log_options(arguments: Namespace) -> CaseOptions:
    columns = {}
    for pair in arguments.column or ():
        name, _, source = map(str.strip, pair.partition("="))
        if not source or name.partition(".")[0] not in _LOGGED_FIELDS:
            raise Refusal(
                f"--column takes FIELD=COLUMN, such as vars.question=input, not `{pair}`. "
                f"The fields are {join_names(_LOGGED_FIELDS)}."
            )
        columns[name] = source
    try:
        return CaseOptions(columns, arguments.path, arguments.encoding)
    except Refusal as refusal:
        message = str(refusal).removeprefix("CaseOptions: ")
        raise Refusal(message.replace("`cases_", "`--").replace("`columns`", "`--column`")) from None


def _list_wanted(
    loaded: LoadedSuite, asked: Sequence[Case], keep: Sequence[str], columns: Mapping[str, str]
) -> list[str]:
    """Returns the fields that make up a question to this target."""
    names = [name.strip() for listed in keep for name in listed.split(",") if name.strip()]
    if isinstance(loaded.target, BuiltInTarget):
        names += sorted(loaded.target.variables)
    wanted = [f"vars.{name}" for name in names]
    wanted += [name for name in columns if name == "turns" or name.startswith("vars.")]
    if all(case.is_conversation for case in asked):
        wanted.append("turns")
    if not wanted:
        usual = dict.fromkeys(name for case in asked for name in case.vars) or ["NAME"]
        options = " ".join(f"--keep {name}" for name in usual)
        raise Refusal(f"only the target's code knows which variables it reads. Name them, as in {options}")
    return wanted


def _select_new(
    records: Sequence[Record], names: Sequence[str], asked: Sequence[Case], loaded: LoadedSuite
) -> tuple[list[Record], Counter[str]]:
    """Returns the new questions, masked, and counts the others by the reason for leaving them out."""
    masker = Masker.for_strangers(loaded.suite)
    known = {_describe(case, names, masker) for case in asked}
    required = [name for name in names if all(name in case.vars for case in asked)]
    texts = [name for name in names if all(isinstance(case.vars.get(name, ""), str) for case in asked)]
    ids = {case.id for case in loaded.suite.cases}
    masked_by_text: dict[str, tuple[Record, str] | None] = {}
    new: dict[str, Record] = {}
    skipped: Counter[str] = Counter()
    for record in records:
        text = repr(record)
        if text not in masked_by_text:
            masked_by_text[text] = _mask_question(record, required, texts, masker.exact)
        masked, question = masked_by_text[text] or ({}, "")
        if not masked:
            skipped["with no usable question"] += 1
        elif question in known:
            skipped["in the suite already"] += 1
        elif question in new:
            skipped["repeated"] += 1
        else:
            if "id" in masked:
                masked["id"] = make_unique(str(masked["id"]), ids)
                ids.add(masked["id"])
            new[question] = masked
    return list(new.values()), skipped


def _mask_question(
    record: Record, required: Sequence[str], texts: Sequence[str], masker: Masker
) -> tuple[Record, str] | None:
    """Returns a record masked, with what it asks, or None if it makes no case. `texts` must hold text."""
    variables = record.get("vars", {})
    try:
        for name in texts:
            if isinstance(variables.get(name), list | dict):
                variables[name] = read_last_message(variables[name])
        is_empty = not "".join(list_texts([variables, record.get("turns")])).strip()
        if is_empty or any(variables.get(name) is None for name in required):
            return None
        masked = masker.record(record)
        format_value(masked).encode()  # A logger may have cut an emoji in half.
        return masked, _describe(_build_case(masked), list(variables))
    except (CannotJudge, Refusal, UnicodeError, RecursionError):
        return None


def _add_tags(record: Record, tags: Sequence[str]) -> None:
    if tags:
        record["tags"] = list(dict.fromkeys([*record.get("tags", ()), *tags]))


def _set_aside_unmet(record: Record, loaded: LoadedSuite, written: WrittenCases | None) -> str | None:
    """Takes a case out of the checks that need what it lacks, and returns what to say of that."""
    unmet = _list_unmet(loaded, _build_case(record))
    if not unmet:
        return None
    checks, needs = map(dict.fromkeys, zip(*unmet, strict=True))
    aside: Record = {"without": list(checks)}
    if all(check.name in checks for check in loaded.suite.assertions):
        aside["suspended"] = f"needs {join_names(needs)}"
    note = f"{join_names(checks)} cannot judge them without {join_names(needs)}."
    if written and map_back(aside, written)[1]:
        return f"{note} Write it before the next run."
    record |= aside
    return f"{note} Write it, and remove {join_names(aside)}."


def _list_unmet(loaded: LoadedSuite, case: Case) -> list[tuple[str, str]]:
    """Returns the name of each check that could not judge or count the case, with the field that it lacks."""
    unmet: list[tuple[str, str]] = [*list_unmet_needs(loaded, case)]
    for check in loaded.suite.assertions:
        if case.expected is None and list_readers_of_expected(check):
            unmet.append((check.name, "expected"))
    for check in loaded.suite.run_assertions:
        if isinstance(check, Classification) and case.expected is None:
            unmet.append((check.over, "expected"))
        elif isinstance(check, Aggregate) and check.NEEDS_LABELS and case.label is None:
            unmet.append((check.over, "label"))
    return unmet


def _format_new_cases(records: Sequence[Record]) -> str:
    cases = [replace(_build_case(record), derived_id=PENDING_ID) for record in records]
    assign_ids(cases, "")
    lines = []
    for case, record in zip(cases, records, strict=True):
        given = [f"{name}={value!r}" for name, value in record.items() if name != "id"]
        lines.append(f"Case({case.id!r}, {', '.join(given)}),")
    return "\n".join(lines)


def _freeze(arguments: Namespace, chosen: ChosenSuite) -> None:
    """Adds the old case as it was written, so with the same checks, but with fixed turns."""
    loaded = chosen.loaded
    case = _find_case(loaded, arguments.case)
    # Not only a run of today's suite: the target may have been mended since it failed.
    answer = _choose_answer(chosen.read_run(arguments.from_run), chosen, case.id)
    turns = _list_turns(case, answer, Masker.for_suite(loaded.suite))
    for other in loaded.suite.cases:
        if other.id.startswith(f"{case.id}-frozen") and list(other.turns) == turns:
            raise Refusal(f"case `{other.id}` holds this conversation already.")
    new_id = make_unique(f"{case.id}-frozen", {other.id for other in loaded.suite.cases})

    source = next((file for file in loaded.written.values() if case.id in file.simulated), None)
    if source:
        kept = {key: value for key, value in source.simulated[case.id].items() if key not in _REPLACED}
        record = {"id": new_id, "turns": turns, **kept}
        _add_tags(record, arguments.tag)
        _add_to_file(
            [record], (arguments.to and _choose_file(loaded, arguments.to)) or source, arguments, chosen
        )
    elif arguments.tag or arguments.to:
        raise Refusal(f"`{case.id}` is in no cases file, so its copy is printed. Remove --tag and --to.")
    else:
        _print_to_paste(chosen, _PASTE, _format_python(loaded, case, new_id, turns))
    if answer.out_of_turns:
        print_text(
            "# It failed by reaching `max_turns`, which fixed turns cannot. See that a check fails it."
        )


def _find_case(loaded: LoadedSuite, case_id: str) -> Case:
    case = next((case for case in loaded.suite.cases if case.id == case_id), None)
    if case is None:
        raise Refusal(f"--case: the suite has no case `{case_id}`. Give the id of one that has a `user`.")
    if not case.user:
        raise Refusal(f"--case: `{case_id}` has no `user`, so what it asks is fixed already.")
    if len(list_recorded(case)) > 1:
        raise Refusal(f"--case: `{case_id}` starts from a recording, which fixed turns cannot follow.")
    return case


def _choose_answer(run: StoredRun, chosen: ChosenSuite, case_id: str) -> Answer:
    """Returns the sample that did worst."""
    answers = run.answers.get(case_id)
    if not answers or case_id not in run.results:
        raise Refusal(
            f"run {run.key} holds no conversation of case `{case_id}`. Run it, with `record_responses` on."
        )
    if chosen.spec.config.cases[case_id].is_edit_of(run.spec.config.cases[case_id]):
        raise Refusal(f"case `{case_id}` has been edited since run {run.key}. Run it again.")
    ranked = []
    for result in run.results[case_id].checks.values():
        if result.score is not None:
            lowest = min(result.samples or [result.score])
            ranked.append((result.status != "fail", lowest, result.shown_sample))
    numbers = sorted(answers)
    answer = answers[numbers[min(min(ranked)[2], len(numbers) - 1) if ranked else 0]]
    if answer.error is not None:
        raise Refusal(f"run {run.key} did not keep the conversation of case `{case_id}`: {answer.error}.")
    return answer


def _list_turns(case: Case, answer: Answer, masker: Masker) -> list[str]:
    """Returns the user's messages. They will be committed, so personal data that the case lacks is masked."""
    held = "\n".join(list_texts([case.vars, case.turns, case.user.goal if case.user else None]))
    masker = replace(masker, label=lambda kind, value: value if value in held else f"[{kind}]")
    said = [message.content for message in answer.conversation if message.role == "user"]
    fixed = [getattr(turn, "content", turn) for turn in case.turns]
    return [*map(str, fixed), *map(masker.whole_text, said[len(fixed) :])]


def _format_python(loaded: LoadedSuite, case: Case, new_id: str, turns: Sequence[str]) -> str:
    """Returns the source of the new case: the call that made the old one, if that stands by itself."""
    for node in ast.walk(ast.parse(read_text(loaded.path))):
        if not (isinstance(node, ast.Call) and get_called_name(node) == "Case"):
            continue
        ids = [*node.args[:1], *(keyword.value for keyword in node.keywords if keyword.arg == "id")]
        is_spelt_out = all(keyword.arg for keyword in node.keywords)
        if is_spelt_out and ids and isinstance(ids[0], ast.Constant) and str(ids[0].value) == case.id:
            kept = [keyword for keyword in node.keywords if keyword.arg not in _REPLACED]
            given = [repr(new_id), *map(ast.unparse, node.args[1:]), f"turns={turns!r}"]
            return f"{ast.unparse(node.func)}({', '.join([*given, *map(ast.unparse, kept)])}),"
    # Its checks may be any objects, which cannot be printed as source.
    return (
        f"# with `case` as the one called {case.id!r}\n"
        f"dataclasses.replace(case, id={new_id!r}, turns={turns!r}, user=None),"
    )
