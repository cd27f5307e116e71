"""Picks the stored answers and judges' replies that a replay or a resumed run may use."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from digline.core.errors import Refusal
from digline.gate.rules import Outline
from digline.run.answers import Stored
from digline.store.places import Places
from digline.store.runs import Run, find_run, read_run, run_keys, run_path, time_of

_ASK_AGAIN = "Run it without --digline-replay to ask the target."


@dataclass(frozen=True, slots=True)
class Reuse:
    cases: Mapping[str, Stored] = field(default_factory=dict)
    answered: str | None = None
    """The key of the run that got the oldest of these answers."""
    note: str | None = None


def for_replay(
    places: Places, outline: Outline, cases: Iterable[str], key: str | None, *, promote: bool
) -> Reuse:
    """Each case's newest answers, or those of one run. Raises `Refusal`."""
    if not outline.record_responses:
        raise Refusal(f"this suite sets `record_responses = false`, so no answer is stored. {_ASK_AGAIN}")
    wanted = set(cases)
    found: dict[str, Stored] = {}
    sources: list[str] = []
    for run in _newest_first(places, key) if wanted else ():
        here = [case for case in wanted if case not in found and _speaks_of(run, case)]
        found.update({case: _replayed(run, outline, case, promote) for case in here})
        sources += [run.start.answered] if here else []
        if len(found) == len(wanted):
            break
    where = "no stored run has" if key is None else f"run {key} does not have"
    absent = Stored(instead_of_asking=f"{where} an answer for this case. {_ASK_AGAIN}")
    note = f"This is a replay{_of_when(sources)}; the target is not called."
    return Reuse({case: found.get(case, absent) for case in wanted}, min(sources, default=None), note)


def for_resume(places: Places, outline: Outline) -> Reuse:
    """All that the last run got and that still holds. Raises `Refusal`."""
    if not run_keys(places):
        return Reuse(note="No run is stored to resume, so every case is asked.")
    run = find_run(places, "latest")
    cases = {
        case: _usable(run, case, every_judge=True)
        for case in outline.rules.cases
        if _speaks_of(run, case) and not _what_changed(run, outline, case)
    }
    if not cases:
        return Reuse(
            note=f"The last run ({run.key}) holds no answer that still applies, so every case is asked."
        )
    return Reuse(cases, run.start.answered, f"This resumes the run of {time_of(run.key)}.")


def _newest_first(places: Places, key: str | None) -> Iterator[Run]:
    yield find_run(places, key or "latest")
    if key is None:
        yield from (read_run(run_path(places, each)) for each in run_keys(places)[1:])


def _speaks_of(run: Run, case: str) -> bool:
    return case in run.answers or case in run.replies


def _of_when(sources: list[str]) -> str:
    if not sources:
        return ""
    oldest, newest = time_of(min(sources)), time_of(max(sources))
    return f" of the answers of {oldest}" + ("" if oldest == newest else f" to {newest}")


def _replayed(run: Run, outline: Outline, case: str, promote: bool) -> Stored:
    if changed := _what_changed(run, outline, case):
        return Stored(instead_of_asking=f"{changed} changed since its answer was stored. {_ASK_AGAIN}")
    result = run.results.get(case)
    if promote and result and any(measure.adaptive for measure in result.measures.values()):
        return Stored(
            instead_of_asking=(
                f"that run asked again only where a row looked worse, which is no fair baseline. {_ASK_AGAIN}"
            )
        )
    # A promotion accepts what the person saw, so then not even a function judge is asked again.
    usable = _usable(run, case, every_judge=promote)
    errors = [answer.error for answer in run.answers.get(case, {}).values() if answer.error]
    cause = errors[0] if errors else "the run did not get that far"
    return Stored(
        usable.answers, usable.replies, f"the stored run has no answer to judge: {cause}. {_ASK_AGAIN}"
    )


def _usable(run: Run, case: str, *, every_judge: bool) -> Stored:
    return Stored(
        tuple(answer for answer in run.answers.get(case, {}).values() if answer.error is None),
        tuple(reply for reply in run.replies.get(case, ()) if every_judge or reply.provider),
    )


def _what_changed(run: Run, now: Outline, case: str) -> str | None:
    then = run.outline
    if then.rules.cases[case].digest != now.rules.cases[case].digest:
        return "the case"
    if then.rules.artifacts != now.rules.artifacts:
        return "a prompt file"
    if then.fingerprint != now.fingerprint:
        return "the target's configuration"
    return "`samples`" if then.rules.samples != now.rules.samples else None
