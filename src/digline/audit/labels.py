"""Reads a marks file: a cases file whose records also hold an `output`, and its label of pass or fail.

Each record becomes the case and the answer that a run would have had, so that a judge gets the same prompt.
Only the variables that the suite knows are kept. Any other column may be a labeller's note, which would give
the label away.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from digline.core.calls import explain
from digline.core.data import to_json
from digline.core.digest import digest
from digline.core.errors import RUN_UNREDACTED, Problem, Refusal
from digline.core.files import hide_files, list_files
from digline.core.values import Message
from digline.core.verdict import Status
from digline.core.wording import describe, join_names, pluralize, shorten
from digline.load.cases.columns import KNOWN_NAMES, ColumnMapper, fold_name
from digline.load.cases.options import CASE_FORM, CaseOptions, Spelling
from digline.load.cases.read import RecordReader, read_output
from digline.load.cases.tables import Records
from digline.load.files import FileReader
from digline.load.forms import require_table
from digline.load.locations import Location
from digline.run.case import Case, list_recorded
from digline.run.masking import describe_variables
from digline.run.response import Activity
from digline.run.results import Answer, CheckResult, Evidence
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget

_REQUIRED = {"output": "the answer that was marked", "mark": "`pass` or `fail`"}
_LABELS: Mapping[str, Status] = {"pass": "pass", "fail": "fail"}
_CASE_FIELDS = ("id", "vars", "expected", "context", "metadata", "group", "turns", "suspended")
_GIVE_CRITERIA = (
    "The suite's cases have statements of their own, so give each answer those that it was marked by. "
    "For the statements of one case, give `--check NAME-1` and so on."
)


@dataclass(slots=True)
class LabelledAnswer:
    number: int
    line: int | None
    id: str | None
    """The id that the file gives, if any. It is never derived, since a derived one quotes the question."""
    label: Status
    case: Case
    """Its id is a digest of the answer, so that a kept reply is found wherever in the file that stands."""
    answer: Answer
    result: CheckResult = field(default_factory=lambda: CheckResult("error"))
    """Set, with the rest, when it is judged. Their text is masked as in a run."""
    evidence: Evidence = field(default_factory=Evidence)
    causes: tuple[str, ...] = ()
    """In full, the failures that every call would meet."""


class _OptionSpelling(Spelling):
    """Makes the readers' messages name the command's options, in place of a suite's settings."""

    path = "--marks-path"
    encoding = "--marks-encoding"

    def advise_setting(self, key: str, value: str) -> str:
        return f"add --{key.replace('cases_', 'marks-')} {json.dumps(value, ensure_ascii=False)}"


def read_labels(
    path: Path, loaded: LoadedSuite, options: CaseOptions, *, with_criteria: bool
) -> tuple[list[LabelledAnswer], list[Problem]]:
    """Returns the labelled answers and some notes, or raises a `Refusal` with every problem and its line.

    `with_criteria` has each answer bring its own `criteria`, as each case of the suite does.
    """
    fields = (*_CASE_FIELDS, "criteria") if with_criteria else _CASE_FIELDS
    location = Location(Path("--marks"))
    answers = []
    notes = []
    with location.catch_refusal():
        reader = RecordReader(location.in_file(path), options, _OptionSpelling())
        variables = _list_variables(loaded)
        records = reader.read(KNOWN_NAMES.union(_REQUIRED, fields, map(fold_name, variables)))
        if _require_columns(records, reader.header or reader.location):
            builder = _AnswerBuilder(loaded, variables, fields, is_table=bool(reader.header))
            for number, (row, row_location) in enumerate(records, 1):
                if answer := builder.build(number, row, row_location.at(label="")):
                    answers.append(answer)
            notes = [*reader.warnings, *builder.list_notes()]
    if not (answers or location.problems):
        message = "there is no marked answer to judge. Add one."
        location.in_file(path).report(message, redacted=message)
    if location.problems:
        raise Refusal(*location.to_refusal().problems)
    return answers, notes


def _list_variables(loaded: LoadedSuite) -> list[str]:
    """Returns the variables that the suite knows, in the order in which a run shows them to a judge."""
    names: list[str] = []
    for case in loaded.suite.cases:
        names += case.vars
    if isinstance(loaded.target, BuiltInTarget):
        names += sorted(loaded.target.variables)
    return list(dict.fromkeys(names))


def _require_columns(records: Records, location: Location) -> bool:
    """Reports, once for the file, a required column that no record has. Returns whether all are there."""
    titles: dict[str, None] = {}
    for row, _ in records:
        if isinstance(row, dict):
            titles.update(dict.fromkeys(row))
    if not titles:
        return True
    missing = [name for name in _REQUIRED if name not in map(fold_name, titles)]
    for name in missing:
        message = f"no answer has `{name}`, which takes {_REQUIRED[name]}. Add that column, or rename one"
        location.report(f"{message} of {join_names(map(shorten, titles))}.", f"{message}.")
    return not missing


class _AnswerBuilder:
    """Builds the labelled answers of one file, and keeps track of what it leaves out."""

    def __init__(
        self, loaded: LoadedSuite, variables: list[str], fields: Sequence[str], *, is_table: bool
    ) -> None:
        self._target = loaded.target
        self._variables = variables
        self._input_variable = next((name for name in variables if fold_name(name) == "input"), None)
        self._files = FileReader(loaded)
        self._mapper = ColumnMapper({}, set(variables), is_table, bool(loaded.suite.parse))
        self._mapper.fields = list(fields)
        self._unused: dict[str, None] = {}
        self._suspended = 0
        self._seen: Counter[str] = Counter()

    def list_notes(self) -> list[Problem]:
        notes = []
        if self._unused:
            why = "Not shown to the judge, since the suite has no such variable"
            names = join_names(map(shorten, self._unused))
            count = pluralize(len(self._unused), "column")
            notes.append(Problem(f"{why}: {names}.", redacted=f"{why}: {count}."))
        if self._suspended:
            notes.append(Problem(f"Left out as `suspended`: {pluralize(self._suspended, 'answer')}."))
        return notes

    def build(self, number: int, row: Any, location: Location) -> LabelledAnswer | None:
        """Returns None for a record that is suspended, or whose problems have been reported."""
        if not require_table(row, location, "a marked answer"):
            return None
        row = dict(row)
        output = _take(row, "output", location)
        written_label = _take(row, "mark", location)
        judge_input = _take(row, "input", location)
        record = self._mapper.map(row, location)
        judge_input = self._select_variables(record, judge_input)
        case = CASE_FORM.build({"id": number, **record}, location, {"expected": read_output})
        if case and case.suspended:
            self._suspended += 1
            return None
        with location.catch_refusal():
            label = _read_label(written_label)
            if case:
                if "criteria" in self._mapper.fields and not case.criteria:
                    message = f"`criteria` is missing. {_GIVE_CRITERIA}"
                    raise Refusal(Problem(message, redacted=message))
                case = self._files.fill(case)
                answer = self._build_answer(case, read_output(output, location), judge_input)
                if "context" in record and not case.context:  # As a target reports that it found nothing.
                    answer.metadata = Activity(passages=[]).as_metadata()
                written_id = case.id if "id" in record else None
                content = digest([answer.input, answer.output, case.expected])
                self._seen[content] += 1
                answer.case = f"{content}-{self._seen[content]}"
                case = replace(case, id=answer.case)
                return LabelledAnswer(number, location.line, written_id, label, case, answer)
        return None

    def _select_variables(self, record: dict[str, Any], judge_input: Any) -> Any:
        """Leaves the record only the suite's variables. Returns `input`, unless that is one of them."""
        given = record.get("vars", {})
        if not isinstance(given, dict):
            return judge_input
        if self._input_variable and self._input_variable not in given and judge_input is not None:
            given = {**given, self._input_variable: judge_input}
            judge_input = None
        for name in given:
            if name not in self._variables:
                self._unused[name] = None
        record["vars"] = {name: given[name] for name in self._variables if name in given}
        return judge_input

    def _build_answer(self, case: Case, output: Any, judge_input: Any) -> Answer:
        if not isinstance(output, str | dict | list | tuple):
            fix = "Add it." if output is None else "Put it in quotes."
            raise _refuse(f"`output` takes {_REQUIRED['output']}, as text or a table", output, fix)
        if not isinstance(judge_input, str | None):
            raise _refuse("`input` takes the text that the judge is shown", judge_input, "Put it in quotes.")
        if case.turns:
            return _build_conversation(case, output)
        asked = judge_input or self._render_input(case)
        return Answer(case.id, 0, output, hide_files(asked, list_files(case.vars)))

    def _render_input(self, case: Case) -> str | None:
        if not isinstance(self._target, BuiltInTarget):
            return describe_variables(case.vars) if case.vars else None
        if self._variables and not case.vars:
            return None
        start = "the target's input cannot be built"
        fix = "Give all its variables, or an `input`."
        if missing := sorted(self._target.variables - case.vars.keys()):
            message = f"{start} without {join_names(missing)}. {fix}"
            raise Refusal(Problem(message, redacted=message))
        try:
            return self._target.render_input(case)
        except Exception as error:  # An `HttpTarget`'s `request` is the user's own function.
            redacted = f"{start}. {fix} {RUN_UNREDACTED}"
            raise Refusal(Problem(f"{start} ({explain(error)}). {fix}", redacted=redacted)) from None


def _take(row: dict[str, Any], name: str, location: Location) -> Any:
    """Removes and returns the value under this name, in any letter case."""
    values = [row.pop(title) for title in list(row) if fold_name(title) == name]
    if len(values) > 1:
        message = f"two columns both set `{name}`. Rename or remove one."
        location.report(message, redacted=message)
    return values[0] if values else None


def _refuse(rule: str, value: object, fix: str) -> Refusal:
    given = "missing" if value is None else describe(value)
    return Refusal(Problem(f"{rule}, and this one is {given}. {fix}", redacted=f"{rule}. {fix}"))


def _read_label(value: object) -> Status:
    if isinstance(value, str) and (label := _LABELS.get(value.strip().lower())):
        return label
    fix = "Write `pass` for a good answer and `fail` for a bad one, or remove the answer."
    raise _refuse(f"`mark` takes {_REQUIRED['mark']}", value, fix)


def _build_conversation(case: Case, output: Any) -> Answer:
    if recorded := list_recorded(case):
        reply = output if isinstance(output, str) else to_json(output)
        return Answer(case.id, 0, output, conversation=(*recorded, Message("assistant", reply)))
    replies = output if isinstance(output, list) else [output]
    if len(replies) != len(case.turns) or not all(isinstance(reply, str) for reply in replies):
        turns = pluralize(len(case.turns), "text")
        rule = f"`turns` has {turns}, so `output` takes a list of as many replies"
        raise _refuse(rule, output, "Give one for each turn, or write `turns` as recorded messages.")
    messages: list[Message] = []
    for turn, reply in zip(case.turns, replies, strict=True):
        messages += [Message("user", str(turn)), Message("assistant", reply)]
    return Answer(case.id, 0, replies[-1], conversation=tuple(messages))
