"""Picks the stored answers and judges' replies that a replay or a resumed run may use."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from digline.core.errors import Refusal
from digline.gate.rules import Outline
from digline.run.answers import Stored
from digline.store.paths import StorePaths
from digline.store.runs import StoredRun, find_last_live_key, format_run_time, list_run_keys, read_run

_ASK_AGAIN = "Run it without --digline-replay to ask the target."


@dataclass(frozen=True, slots=True)
class Reuse:
    cases: Mapping[str, Stored] = field(default_factory=dict)
    answered: str | None = None
    """The key of the run that got the oldest of these answers."""
    note: str | None = None


def select_for_replay(
    paths: StorePaths, outline: Outline, cases: Iterable[str], key: str | None, *, promote: bool
) -> Reuse:
    """Each case's newest answers, or those of one run. Raises `Refusal`."""
    if not outline.record_responses:
        raise Refusal(f"this suite sets `record_responses = false`, so no answer is stored. {_ASK_AGAIN}")
    wanted = list(cases)
    newest = _newest(paths, wanted, key) if wanted else {}
    where = "no stored run has" if key is None else f"run {key} does not have"
    absent = Stored(instead_of_asking=f"{where} an answer for this case. {_ASK_AGAIN}")
    stored = {
        case: _replayed(newest[case], outline, case, promote) if case in newest else absent for case in wanted
    }
    sources = [_answered(run, case) for case, run in newest.items()]
    note = f"This is a replay{_of_when(sources)}; the target is not called."
    return Reuse(stored, min(sources, default=None), note)


def select_for_resume(
    paths: StorePaths, outline: Outline, needs: Mapping[str, Sequence[str]], *, promote: bool
) -> Reuse:
    """All that the last run got and that still holds. Raises `Refusal`."""
    if (key := find_last_live_key(paths)) is None:
        return Reuse(note="No run is stored to resume, so every case is asked.")
    run = read_run(paths, key)
    # Reusing a finished run would keep a job green whatever the application does.
    if run.end and not run.end.resumable and all(run.has(case, keys) for case, keys in needs.items()):
        return Reuse(note="The last run was finished, with no error, so every case is asked afresh.")
    cases = {
        case: _usable(run, case, every_judge=True)
        for case in outline.rules.cases
        if _speaks_of(run, case)
        and not _what_changed(run, outline, case)
        and not (promote and _was_adaptive(run, case))
    }
    if not cases:
        return Reuse(note="The last run holds no answer that still applies, so every case is asked.")
    return Reuse(
        cases,
        run.start.oldest_source,
        f"This resumes a run begun at {format_run_time(run.start.oldest_source)}.",
    )


def _newest(paths: StorePaths, cases: Sequence[str], key: str | None) -> dict[str, StoredRun]:
    """The run to take each case from. A replay of old answers does not make them new."""
    newest: dict[str, StoredRun] = {}
    keys = [key] if key else list_run_keys(paths) or ["latest"]
    for each in keys:
        # No run can hold an answer that is newer than itself.
        open_cases = [case for case in cases if case not in newest or _answered(newest[case], case) < each]
        if not open_cases:
            break
        run = read_run(paths, each)
        for case in open_cases:
            if _speaks_of(run, case) and (
                case not in newest or _answered(newest[case], case) < _answered(run, case)
            ):
                newest[case] = run
    return newest


def _answered(run: StoredRun, case: str) -> str:
    """The key of the run that last asked this case."""
    return max((answer.run or run.key for answer in run.answers.get(case, {}).values()), default=run.key)


def _speaks_of(run: StoredRun, case: str) -> bool:
    return case in run.answers or case in run.replies


def _of_when(sources: list[str]) -> str:
    if not sources:
        return ""
    oldest, newest = format_run_time(min(sources)), format_run_time(max(sources))
    return f" of the answers of {oldest}" + ("" if oldest == newest else f" to {newest}")


def _replayed(run: StoredRun, outline: Outline, case: str, promote: bool) -> Stored:
    if changed := _what_changed(run, outline, case):
        return Stored(instead_of_asking=f"{changed} changed since its answer was stored. {_ASK_AGAIN}")
    if promote and _was_adaptive(run, case):
        return Stored(
            instead_of_asking=(
                f"that run asked again only where a row looked worse, which is no fair baseline. {_ASK_AGAIN}"
            )
        )
    # A promotion accepts what the person saw, so then not even a function judge is asked again.
    usable = _usable(run, case, every_judge=promote)
    errors = [answer.error for answer in run.answers.get(case, {}).values() if answer.error]
    cause = errors[0] if errors else "that run did not take this sample"
    return Stored(
        usable.answers, usable.replies, f"the stored run has no answer to judge: {cause}. {_ASK_AGAIN}"
    )


def _was_adaptive(run: StoredRun, case: str) -> bool:
    return case in run.results and run.results[case].adaptive


def _usable(run: StoredRun, case: str, *, every_judge: bool) -> Stored:
    answers = run.answers.get(case, {}).values()
    return Stored(
        tuple(replace(answer, run=answer.run or run.key) for answer in answers if answer.error is None),
        tuple(reply for reply in run.replies.get(case, ()) if every_judge or reply.provider),
    )


def _what_changed(run: StoredRun, now: Outline, case: str) -> str | None:
    then = run.outline
    if then.rules.cases[case].digest != now.rules.cases[case].digest:
        return "the case"
    if then.rules.artifacts != now.rules.artifacts:
        return "a prompt file"
    if then.fingerprint != now.fingerprint:
        return "the target's configuration"
    return "`samples`" if then.rules.samples != now.rules.samples else None
