"""Picks the stored calls that a replay or a resumed run may use. `fingerprint.py` says which still stand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.gate.spec import SuiteSpec, index_by_key
from digline.run.results import ReusableCalls, RunFiles
from digline.store.fingerprint import StoredRunCheck
from digline.store.paths import StorePaths
from digline.store.runs import (
    StoredRun,
    format_run_time,
    is_empty_run,
    list_live_keys,
    list_run_keys,
    read_run,
)

_ASK_AGAIN = "Run it without --digline-replay to ask the target."


@dataclass(frozen=True, slots=True)
class Reuse:
    cases: Mapping[str, ReusableCalls] = field(default_factory=dict)
    oldest_source: str | None = None
    """The key of the run that got the oldest of these answers."""
    note: str | None = None
    files: RunFiles | None = None
    """Those behind these answers."""


def select_for_replay(
    paths: StorePaths, spec: SuiteSpec, cases: Iterable[str], key: str | None, *, promote: bool
) -> Reuse:
    """Selects each case's newest answers, or those of one run. Raises `Refusal`."""
    if not spec.record_responses:
        raise Refusal(f"this suite sets `record_responses = false`, so no answer is stored. {_ASK_AGAIN}")
    wanted = list(cases)
    newest = _find_newest_runs(paths, spec, wanted, key)
    where = "no stored run has" if key is None else f"run {key} does not have"
    absent = ReusableCalls(replay_error=f"{where} an answer for this case. {_ASK_AGAIN}")
    stored = dict.fromkeys(wanted, absent)
    comparisons: dict[str, StoredRunCheck] = {}
    files = None
    for case, run in newest.items():
        if run.key not in comparisons:
            comparisons[run.key] = StoredRunCheck(run, spec, paths.folder, may_edit_checks=True)
            if run.files and not comparisons[run.key].edit_of_target:
                files = (files or RunFiles()) | run.files
        if edit := comparisons[run.key].find_edit(case):
            error = f"{edit} changed since its answer was stored. {_ASK_AGAIN}"
            stored[case] = ReusableCalls(replay_error=error)
        else:
            stored[case] = _select_case_for_replay(run, spec, case, promote)
    sources = [_find_source_key(run, case) for case, run in newest.items()]
    note = f"This is a replay{_describe_times(sources)}; the target is not called."
    return Reuse(stored, min(sources, default=None), note, files)


def select_for_resume(paths: StorePaths, spec: SuiteSpec, *, promote: bool) -> Reuse:
    """Selects what still applies of the last run that selected each case. Raises `Refusal`."""
    note = "No run is stored to resume, so every case is asked."
    waiting = list(spec.config.cases)
    reuse = Reuse()
    for key in list_live_keys(paths):
        run = read_run(paths, key).under_ids_of(spec)
        selected = set(waiting if run.start.selected is None else run.start.selected)
        cases = [case for case in waiting if case in selected]
        waiting = [case for case in waiting if case not in selected]
        comparison = StoredRunCheck(run, spec, paths.folder, may_edit_checks=False)
        # Reusing a finished run would keep a job green whatever the application does.
        if run.end and not run.end.resumable:
            note = "The last run was finished, with no error, so every case is asked afresh."
        elif edit := comparison.edit_of_target:
            note = f"Since the last run, {edit} changed, so every case is asked afresh."
        elif usable := _select_unfinished(run, spec, comparison, cases, promote):
            oldest = min(run.start.oldest_source, reuse.oldest_source or key)
            files = run.files | reuse.files if run.files and reuse.files else run.files or reuse.files
            resumed = f"This resumes a run begun at {format_run_time(oldest)}."
            reuse = Reuse({**reuse.cases, **usable}, oldest, resumed, files)
        else:
            note = "The last run holds no answer that still applies, so every case is asked."
    return reuse if reuse.cases else Reuse(note=note)


def _select_unfinished(
    run: StoredRun, spec: SuiteSpec, comparison: StoredRunCheck, cases: Iterable[str], promote: bool
) -> dict[str, ReusableCalls]:
    usable = {}
    for case in cases:
        if promote and case in run.results and run.results[case].adaptive:
            continue
        if _has_calls_for(run, case) and not comparison.find_edit(case):
            usable[case] = _select_usable(run, spec, case, every_judge=True)
    return usable


def note_empty_runs(reuse: Reuse, paths: StorePaths) -> Reuse:
    """Adds to the note the empty run files that are newer than a reused answer."""
    oldest = reuse.oldest_source or ""
    empty = [key for key in list_run_keys(paths) if key > oldest and is_empty_run(paths, key)]
    if not empty:
        return reuse
    files = f"{pluralize(len(empty), 'empty run file')} ({join_names(empty, 2)})"
    return replace(reuse, note=f"{reuse.note} Passed over {files}; the disk may have been full.")


def _find_newest_runs(
    paths: StorePaths, spec: SuiteSpec, cases: Sequence[str], key: str | None
) -> dict[str, StoredRun]:
    """Returns the run to take each case from. A replay of old answers does not make them new."""
    newest: dict[str, StoredRun] = {}
    sources: dict[str, str] = {}
    if key:
        run_keys = [key]
    else:
        run_keys = [stored for stored in list_run_keys(paths) if not is_empty_run(paths, stored)]
    for run_key in run_keys or ["latest"]:  # With no run stored, reading the latest says so.
        # No run can hold an answer that is newer than itself.
        open_cases = [case for case in cases if sources.get(case, "") < run_key]
        if not open_cases:
            break
        run = read_run(paths, run_key).under_ids_of(spec)
        for case in open_cases:
            source = _find_source_key(run, case)
            if _has_calls_for(run, case) and sources.get(case, "") < source:
                newest[case] = run
                sources[case] = source
    return newest


def _find_source_key(run: StoredRun, case: str) -> str:
    """Returns the key of the run that last asked the target this case."""
    sources = [answer.run or run.key for answer in run.answers.get(case, {}).values()]
    return max(sources, default=run.key)


def _has_calls_for(run: StoredRun, case: str) -> bool:
    return case in run.answers or case in run.replies


def _describe_times(sources: list[str]) -> str:
    if not sources:
        return ""
    oldest = format_run_time(min(sources))
    newest = format_run_time(max(sources))
    if oldest == newest:
        return f" of the answers of {oldest}"
    return f" of the answers of {oldest} to {newest}"


def _select_case_for_replay(run: StoredRun, spec: SuiteSpec, case: str, promote: bool) -> ReusableCalls:
    # A promotion accepts what the person saw, so then not even a function judge is asked again.
    usable = _select_usable(run, spec, case, every_judge=promote)
    error = f"the stored run has no answer to judge: {_explain_missing_answer(run, case)}. {_ASK_AGAIN}"
    results = run.results[case].checks if case in run.results else {}
    return structs.replace(usable, replay_error=error, results=results)


def _explain_missing_answer(run: StoredRun, case: str) -> str:
    for answer in run.answers.get(case, {}).values():
        if answer.error:
            return answer.error
    return "that run did not take this sample"


def _select_usable(run: StoredRun, spec: SuiteSpec, case: str, *, every_judge: bool) -> ReusableCalls:
    """Selects a case's answers, and the replies of its providers' judges.

    With `every_judge`, the replies of function judges are taken too, unless the code of a check has changed.
    """
    answers = []
    for answer in run.answers.get(case, {}).values():
        if answer.error is None:
            answers.append(structs.replace(answer, run=answer.run or run.key))
    replies = run.replies.get(case, [])
    if not every_judge or spec.config.has_other_code(run.spec.config, case):
        replies = [reply for reply in replies if reply.provider]
    before = index_by_key(run.spec.config.checks_of(case))
    for check in spec.config.checks_of(case):
        # A provider's judge may be a subclass of the user's, which its replies do not identify.
        if check.judge and check.key in before and check.has_other_code(before[check.key]):
            replies = []
    return ReusableCalls(tuple(answers), tuple(replies))
