"""Validates a suite as a whole: its settings, cases and checks against each other.

Each rule yields `Problem`s and raises nothing, so that a user sees all that is wrong at once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import filterfalse
from typing import Any, Literal, Protocol

from digline.checks.aggregates import Aggregate, Classification, PassK, name_class
from digline.checks.parsing import explain_broken_json
from digline.checks.retrieval import Selection
from digline.checks.wrappers import kind_of, reads_approved, unwrap
from digline.core.base import AssertionBase, declaration_problems, is_built_in
from digline.core.errors import Problem
from digline.core.verdict import at_least, find_agreement_problems
from digline.core.wording import join_names, pluralize, suggest
from digline.run.case import RUN, Case, list_all_checks, list_checks_of

_MOST_BROKEN_CASES = 10


@dataclass(frozen=True, match_args=False)
class SuiteFields(Protocol):
    """The fields of a `Suite` that are validated here. That class imports this module."""

    environment: str
    environments: Sequence[str]
    assertions: Sequence[AssertionBase]
    run_assertions: Sequence[AssertionBase]
    cases: Sequence[Case]
    samples: int
    baseline_samples: int | None
    min_agreement: float | str | None
    false_alarms: float | str | None
    counted_only: Sequence[str]
    never_noise: Sequence[str]
    keep_answers: bool
    record_responses: bool
    parse: Literal["json"] | None
    trace: bool
    simulator: Any
    trace_port: int | None

    @property
    def false_alarm_rate(self) -> float | None: ...


def suite_problems(suite: SuiteFields, misplaced: Sequence[AssertionBase]) -> Iterator[Problem]:
    """Yields all that is wrong with a suite. `misplaced` are the per-case checks among `run_assertions`."""
    malformed = _find_malformed([*suite.assertions, *suite.run_assertions, *misplaced], "assertions")
    malformed += _find_malformed(list_all_checks((), suite.cases), "cases")
    if malformed:  # Every other rule reads the checks' names.
        yield from malformed
        return
    for check in misplaced:
        yield Problem(f"`{check.name}` judges one case. Move it to `assertions`.", "run_assertions")
    yield from _id_problems(suite)
    yield from _sampling_problems(suite)
    yield from _false_alarm_problems(suite)
    yield from _setting_problems(suite)
    yield from _broken_json_problems(suite)
    if suite.simulator is None and (played := [case.id for case in suite.cases if case.user]):
        fix = 'Give the suite one, such as `simulator = "anthropic/claude-haiku-4-5"`.'
        yield Problem(f"there is no simulator to play the `user` of {join_names(played, 3)}. {fix}")
    if any(case.criteria for case in suite.cases):
        return  # The loader makes checks of them, and the suite is then validated again.
    if not suite.assertions and not any(case.assertions for case in suite.cases):
        fix = "Add one to `assertions`, or give the cases `criteria`."
        if any("criteria" in case.vars for case in suite.cases):
            fix = (
                'To have the column `criteria` judged, put `criteria = "criteria"` under `[suite.columns]`, '
                'or pass `columns={"criteria": "criteria"}` to `load_cases`.'
            )
        yield Problem(f"there is no check, so nothing could fail. {fix}", "assertions")
        return
    yield from _without_problems(suite)
    yield from _case_problems(suite)
    for aggregate in suite.run_assertions:
        if isinstance(aggregate, Aggregate):
            yield from _aggregate_problems(suite, aggregate)
    yield from _named_check_problems(suite)


def check_problems(case: Case, checks: Sequence[AssertionBase]) -> list[Problem]:
    """Returns what is wrong with checks that are to run on one case, outside any suite."""
    if malformed := _find_malformed(checks):
        return malformed
    if lone := _find_lone_selection(checks):
        return [Problem(f"in {_name_cases([case])}, {_describe_lone_selection(lone)}")]
    return []


def _find_malformed(checks: Iterable[AssertionBase], key: str | None = None) -> list[Problem]:
    found = []
    for check in filterfalse(is_built_in, checks):
        subject = f"the custom check `{type(check).__name__}`"
        for problem in declaration_problems(check):
            found.append(Problem(f"{subject}: {problem.message}", key))
        if check.KIND == "aggregate":
            fix = "Write a per-case check, and take its `Mean`."
            found.append(Problem(f"{subject}: aggregates cannot be custom. {fix}", key))
    return list(dict.fromkeys(found))


def _id_problems(suite: SuiteFields) -> Iterator[Problem]:
    ids = [case.id for case in suite.cases]
    last_with_id = dict(zip(ids, suite.cases, strict=True))
    if not ids:
        yield Problem("`cases` is empty, so nothing would be checked. Add a case.", "cases")
    if repeated := _find_repeated(ids):
        message = f"more than one case has the id {join_names(repeated)}. Give each its own."
        yield Problem(message, "cases", last_with_id[repeated[0]])
    if RUN in ids:
        message = f"the id `{RUN}` belongs to the run's own rows. Rename that case."
        yield Problem(message, "cases", last_with_id[RUN])


def _sampling_problems(suite: SuiteFields) -> Iterator[Problem]:
    samples = suite.samples
    if suite.min_agreement is not None:
        yield from find_agreement_problems(samples, float(suite.min_agreement))
    elif samples > 1 and suite.false_alarm_rate is None:
        message = f"`samples` is {samples}, so say how many must agree: add `min_agreement`"
        yield Problem(
            f'{message}, for example "{(samples + 1) // 2}/{samples}". Or add `false_alarms = "1/20"`, '
            "which needs none, or remove `samples`.",
            "min_agreement",
        )
    if samples > 1:
        return
    for role in ("canary", "calibration"):
        if cases := [case for case in suite.cases if getattr(case, role)]:
            message = f"`{role}` is set on {_name_cases(cases)}, and one sample cannot tell drift from noise."
            yield Problem(f"{message} Set `samples` to 2 or more.", "samples")


def _false_alarm_problems(suite: SuiteFields) -> Iterator[Problem]:
    if suite.false_alarm_rate is None:
        for key in ("never_noise", "baseline_samples"):
            if getattr(suite, key):
                message = f"`{key}` has no effect under the fixed rule."
                fix = "Remove `samples` and `min_agreement`, or set `false_alarms`, or remove this."
                yield Problem(f"{message} {fix}", key)
        return
    if at_least(suite.false_alarm_rate, 1):
        yield Problem('`false_alarms` of 1 promises nothing. Write a share such as "1/20".', "false_alarms")
    if suite.baseline_samples is not None and suite.baseline_samples < suite.samples:
        message = f"`baseline_samples` is {suite.baseline_samples}, but every case gets {suite.samples}"
        yield Problem(f"{message} anyway. Raise it, or remove it.", "baseline_samples")
    if suite.samples < 3:
        message = f"`false_alarms` needs `samples` of 3 or more to measure noise, not {suite.samples}."
        yield Problem(f"{message} Raise `samples`, or remove it.", "false_alarms")


def _setting_problems(suite: SuiteFields) -> Iterator[Problem]:
    # Each names a baseline file, and some file systems ignore letter case.
    environments = [name.casefold() for name in (suite.environment, *suite.environments)]
    if repeated := _find_repeated(environments):
        message = f"the environment {join_names(repeated)} is declared twice."
        yield Problem(f"{message} List each once, and leave out the suite's own.", "environments")
    if suite.keep_answers and not suite.record_responses:
        message = "`keep_answers` stores the answers, which `record_responses = false` forbids. Remove one."
        yield Problem(message, "keep_answers")
    checks = list_all_checks(suite.assertions, suite.cases)
    if not suite.keep_answers and (check := next(filter(reads_approved, checks), None)):
        message = f"`{check.name}` compares with the approved answer, which only `keep_answers` stores."
        fix = "Add `keep_answers = true` under `[suite]`, or `keep_answers=True` to `Suite(...)`"
        if not suite.record_responses:
            fix += ", and remove `record_responses`"
        yield Problem(f"{message} {fix}.", "assertions", check)
    if suite.trace_port and not suite.trace:
        yield Problem("`trace_port` does nothing without `trace`. Turn that on, or remove it.", "trace_port")
    if suite.trace and not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
        message = "`trace` needs the `otel` extra. Run `pip install opentelemetry-sdk genai-prices`."
        yield Problem(message, "trace")


def _broken_json_problems(suite: SuiteFields) -> Iterator[Problem]:
    if not suite.parse:
        return
    broken = [case for case in suite.cases if explain_broken_json(case.expected)]
    for case in broken[:_MOST_BROKEN_CASES]:
        start = f"in case `{case.id}`, `expected` starts like JSON, so `parse` reads it, but it is not valid"
        message = f"{start}: {explain_broken_json(case.expected)}"
        if "'" in case.expected:
            message += ' A cell as Python prints it is read by a TOML suite, or `load_cases(parse="json")`.'
        redacted = f"{start}: {explain_broken_json(case.expected, redacted=True)}"
        yield Problem(message, "cases", case, redacted=redacted)
    if rest := broken[_MOST_BROKEN_CASES:]:
        yield Problem(f"`expected` is not valid JSON in {_name_cases(rest)} either.", "cases", rest[0])


def _without_problems(suite: SuiteFields) -> Iterator[Problem]:
    names = {check.name: check for check in suite.assertions}
    unknown: dict[str, list[Case]] = {}
    for case in suite.cases:
        for name in case.without:
            if name not in names:
                unknown.setdefault(name, []).append(case)
    for name, cases in unknown.items():
        subject = f"`without` in {_name_cases(cases)}"
        message = f"{subject} names `{name}`, which is not a per-case check of the suite."
        if name.rpartition("-")[0] in names:  # Such as `contains-2`, which names a row and no check.
            advice = "To leave out one of two checks of a name, give it its own `name`."
        else:
            advice = suggest(name, names)
        yield Problem(f"{message} {advice}", "cases", cases[0])
    for name, check in names.items():
        if suite.cases and all(name in case.without for case in suite.cases):
            message = f"every case is `without` `{name}`, so it would never run. Remove the check."
            yield Problem(message, "assertions", check)


def _case_problems(suite: SuiteFields) -> Iterator[Problem]:
    """Yields the problems of single cases, each once for all the cases that share it."""
    cases_by_problem: dict[Problem, list[Case]] = {}
    for case in suite.cases:
        if not case.calibration:
            problem = _find_checks_problem(suite, case)
        elif message := _explain_calibration(suite, case, case.calibration.check):
            problem = Problem(message, "cases", case)
        else:
            continue
        if problem:
            cases_by_problem.setdefault(problem, []).append(case)
    for problem, cases in cases_by_problem.items():
        yield Problem(f"in {_name_cases(cases)}, {problem.message}", problem.key, problem.item)


def _find_checks_problem(suite: SuiteFields, case: Case) -> Problem | None:
    checks = list_checks_of(case, suite.assertions)
    if not checks and not case.suspended:
        return Problem("no check applies. Give the case one, or suspend it.", "cases", case)
    lone = _find_lone_selection(checks)
    if lone is None:
        return None
    message = _describe_lone_selection(lone)
    if case.without or case.assertions:
        return Problem(message, "cases", case)
    return Problem(message, "assertions", next(check for check in checks if unwrap(check) is lone))


def _find_lone_selection(checks: Sequence[AssertionBase]) -> Selection | None:
    """Returns a `within` check that has no `includes` beside it."""
    selections = [check for check in map(unwrap, checks) if isinstance(check, Selection)]
    required = {check.selected_key for check in selections if check.rule == "includes"}
    for selection in selections:
        if selection.selected_key not in required:
            return selection
    return None


def _describe_lone_selection(check: Selection) -> str:
    return (
        f"`{check.name}` has the rule `within`, which a model passes by choosing nothing. Put a "
        f"`selection` with the rule `includes` beside it, reading `{check.selected_key}` too."
    )


def _explain_calibration(suite: SuiteFields, case: Case, name: str) -> str | None:
    named = list_checks_of(case, suite.assertions)
    start = f"`calibration` names `{name}`"
    if len(named) > 1:
        return f"{start}, as {len(named)} checks are called. Rename one."
    if not named or kind_of(named[0]) != "judged":
        judged = []
        for check in (*suite.assertions, *case.assertions):
            if kind_of(check) == "judged" and check.name not in case.without:
                judged.append(check.name)
        return f"{start}, which is not a judged check of the case. {suggest(name, judged)}"
    if reads_approved(named[0]):
        return f"{start}, which has no scale to calibrate. Remove the case."
    if any(check.name != name for check in case.assertions):
        return "only the calibrated check would run. Remove the case's other `assertions`."
    return None


def select_counted_cases(suite: SuiteFields, aggregate: Aggregate) -> list[Case]:
    """Returns the cases that an aggregate counts, with those that are suspended."""
    counted = []
    for case in suite.cases:
        if not case.canary and not case.calibration and aggregate.over not in case.without:
            counted.append(case)
    return counted


def _aggregate_problems(suite: SuiteFields, aggregate: Aggregate) -> Iterator[Problem]:
    def blame(message: str, *cases: Case) -> Problem:
        """Places a problem at the first of these cases, or else at the aggregate."""
        if cases:
            return Problem(f"`{aggregate.name}` {message}", "cases", cases[0])
        return Problem(f"`{aggregate.name}` {message}", "assertions", aggregate)

    names = [check.name for check in suite.assertions]
    over = aggregate.over
    if over not in names:
        guess = suggest(over, dict.fromkeys(names))
        yield blame(f"is `over` `{over}`, which is not a per-case check of the suite. {guess}")
        return
    if reads_approved(suite.assertions[names.index(over)]):
        fix = "Remove it. To gate on the whole run, the noise gate adds a sign test."
        yield blame(f"is `over` `{over}`, whose scores all return to a tie with each promotion. {fix}")
        return
    if names.count(over) > 1:
        fix = "Give the one to count a `name` of its own."
        yield blame(f"is `over` `{over}`, as {names.count(over)} checks are called. {fix}")
    cases = select_counted_cases(suite, aggregate)
    if suite.cases and not cases:
        fix = "Add a case, or remove the aggregate."
        yield blame(f"has no case to count: each is a canary, a calibration or `without` `{over}`. {fix}")
    if aggregate.NEEDS_LABELS and (lacking := [case for case in cases if case.label is None]):
        fix = 'Write "positive" or "negative", or use a `mean`.'
        yield blame(f"needs a `label`, and there is none on {_name_cases(lacking)}. {fix}", *lacking)
    else:
        for message in _explain_missing_labels(aggregate, cases):
            yield blame(message)
    if isinstance(aggregate, Classification):
        by_class = _group_by_class(cases)
        if lacking := by_class.get(None, []):
            message = f"takes `expected` as the class, and there is none on {_name_cases(lacking)}."
            fix = "Write text, a number, true or false, or a table with one such value."
            yield blame(f"{message} {fix} Or put `{over}` in the case's `without`.", *lacking)
        elif len(by_class) == 1:
            message = "needs two classes or more, but every case that it counts has the same `expected`."
            yield blame(f"{message} Add a case of another class, or use a `mean`.")
    if isinstance(aggregate, PassK) and aggregate.k > suite.samples:
        fix = "Raise `samples`, or lower `k`."
        yield blame(f"needs {aggregate.k} samples of each case, and `samples` is {suite.samples}. {fix}")
    if aggregate.by_group and cases and not any(case.group for case in cases):
        fix = "Give the cases one, or remove `by_group`."
        yield blame(f"has `by_group`, but no case that it counts has a `group`. {fix}")


def _group_by_class(cases: Sequence[Case]) -> dict[str | None, list[Case]]:
    """A suspended case adds no class, and yet must have one."""
    by_class: dict[str | None, list[Case]] = {}
    for case in cases:
        name = name_class(case.expected)
        if name is None or not case.suspended:
            by_class.setdefault(name, []).append(case)
    return by_class


def _explain_missing_labels(aggregate: Aggregate, cases: Sequence[Case]) -> Iterator[str]:
    labels = {case.label for case in cases if not case.suspended}
    for label in aggregate.REQUIRED_LABELS:
        if labels and label not in labels:
            outcome = "fail" if label == "negative" else "pass"
            message = f'could never {outcome}: no case that it counts is labelled "{label}".'
            fix = "Bring a suspended one back" if any(case.label == label for case in cases) else "Add one"
            yield f"{message} {fix}, or use `accuracy`."


def _named_check_problems(suite: SuiteFields) -> Iterator[Problem]:
    over = []
    for aggregate in suite.run_assertions:
        if isinstance(aggregate, Aggregate) and aggregate.over not in over:
            over.append(aggregate.over)
    for name in suite.counted_only:
        if name not in over:
            message = f"`counted_only` names `{name}`, which no aggregate counts, so nothing would gate it."
            hint = suggest(name, over) if over else f"Add an aggregate `over` `{name}`."
            yield Problem(f"{message} {hint}", "counted_only")
    names = dict.fromkeys(check.name for check in list_all_checks(suite.assertions, suite.cases))
    for name in suite.never_noise:
        if name not in names:
            message = f"`never_noise` names `{name}`, which is not a per-case check."
            yield Problem(f"{message} {suggest(name, names)}", "never_noise")


def _name_cases(cases: Sequence[Case]) -> str:
    ids = [case.id for case in cases]
    if len(ids) == 1:
        return f"case `{ids[0]}`"
    return f"{pluralize(len(ids), 'case')} ({join_names(ids)})"


def _find_repeated(values: Iterable[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1]
