"""Takes one case from question to result: its samples, their verdicts, and the fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from digline.core.base import AssertionBase
from digline.core.checks.pii import PiiAbsent
from digline.core.errors import CallError
from digline.core.identity import unwrapped
from digline.core.verdict import Verdict, at_least
from digline.run.answers import Answer, Books, Reply, Stored, held, unstorable
from digline.run.asking import Asker
from digline.run.calls import Breaker, Caller, NotAsked, Outage
from digline.run.case import Case
from digline.run.evidence import Masker, evidence_of
from digline.run.judging import CaseScope, inputs_of, judge_answer
from digline.run.loaded import LoadedSuite
from digline.run.measuring import measure_of
from digline.run.pool import Pool
from digline.run.results import Bill, CaseResult, Measure, Spend
from digline.run.stopping import STOP
from digline.run.target import CONFIG_KEYS, Scalar, scalars


class Sampling(Protocol):
    """How many draws each check of a case takes. A check never sees another's extra draws."""

    def wanted(self, case: str, key: str, scores: Sequence[float | None]) -> int:
        """The number of draws wanted in all, given those so far (None for an error)."""

    def is_adaptive(self, case: str, key: str) -> bool: ...


@dataclass(slots=True)
class Job:
    case: Case
    checks: Mapping[str, AssertionBase]
    """The checks that some selected row needs, by key."""
    fixtures: Mapping[str, object] = field(default_factory=dict)
    stored: Stored = field(default_factory=Stored)
    captured: Callable[[], Mapping[str, str]] = dict
    wanted: Callable[[], bool] = lambda: True
    """Asked before each call. On False, `examine` raises `Abandoned`."""


class Examiner:
    """One for each suite in a process. `examine` may be called from many threads."""

    def __init__(self, loaded: LoadedSuite, sampling: Sampling, books: Books, *, needs_cost: bool) -> None:
        self.suite = loaded.suite
        self.sampling = sampling
        self.books = books
        self.needs_cost = needs_cost
        self.asker = Asker(loaded.target, loaded.suite.cases, needs_cost=needs_cost)
        self.breakers: dict[str, Breaker] = {}
        self.masker = masker_for(loaded)

    def examine(self, job: Job, pool: Pool) -> CaseResult:
        token = STOP.set(pool.stop)
        try:
            return _Examination(self, job, Caller(pool, self.books, self.suite.timeout, job.wanted)).result()
        finally:
            STOP.reset(token)


def masker_for(loaded: LoadedSuite) -> Masker:
    """Masks for every `PiiAbsent` of the suite, whether or not its rows are selected."""
    own = [check for case in loaded.suite.cases for check in case.assertions]
    inner = (unwrapped(check) for check in [*loaded.suite.assertions, *own])
    distinct: list[PiiAbsent] = []
    for check in inner:
        if isinstance(check, PiiAbsent) and check not in distinct:
            distinct.append(check)
    return Masker([check.mask for check in distinct])


class _Examination:
    def __init__(self, examiner: Examiner, job: Job, caller: Caller) -> None:
        self._examiner = examiner
        self._job = job
        self._case = job.case
        replies: dict[tuple[int, str], list[Reply]] = {}
        for reply in job.stored.replies:
            replies.setdefault((reply.sample, reply.question), []).append(reply)
        self._scope = CaseScope(caller, examiner.breakers, replies, [], examiner.needs_cost)
        self._answers: dict[int, Answer] = {}
        self._draws: dict[str, list[Verdict]] = {key: [] for key in job.checks}
        self._replayable = True

    def result(self) -> CaseResult:
        while due := self._due():
            jobs = [partial(self._draw, sample, keys) for sample, keys in sorted(due.items())]
            for verdicts in self._scope.caller.pool.spread(jobs):
                for key, verdict in verdicts.items():
                    self._draws[key].append(verdict)
        answers = [answer for _, answer in sorted(self._answers.items())]
        masker = self._examiner.masker
        return CaseResult(
            self._case.id,
            {key: self._measure(key) for key in self._draws},
            evidence_of(self._case, answers, self._job.captured(), masker),
            causes=tuple(dict.fromkeys(map(masker.text, self._scope.causes))),
            in_flight=max(answer.in_flight for answer in answers),
            config={key: value for key, value in self._said(answers, "config").items() if key in CONFIG_KEYS},
            rates=self._said(answers, "rates"),
            replayable=self._replayable,
        )

    def _due(self) -> dict[int, list[str]]:
        """The checks that still want each sample."""
        due: dict[int, list[str]] = {}
        for key, draws in self._draws.items():
            wanted = self._examiner.sampling.wanted(self._case.id, key, [draw.score.score for draw in draws])
            for sample in range(len(draws), wanted):
                due.setdefault(sample, []).append(key)
        return due

    def _draw(self, sample: int, keys: Sequence[str]) -> dict[str, Verdict]:
        if sample not in self._answers:
            self._answers[sample] = self._answer(sample)
        answer, checks = self._answers[sample], self._job.checks
        inputs = inputs_of(self._case, answer)
        jobs = [partial(judge_answer, self._scope, key, checks[key], answer, inputs) for key in keys]
        # Threads pay only where several checks wait for a judge.
        waiting = sum(checks[key].KIND in ("judged", "wrapper") for key in keys)
        verdicts = self._scope.caller.pool.spread(jobs) if waiting > 1 else [job() for job in jobs]
        return dict(zip(keys, verdicts, strict=True))

    def _answer(self, sample: int) -> Answer:
        if fixed := self._case.calibration:
            return Answer(self._case.id, sample, input=fixed.input, **held(fixed.output))
        if stored := next((each for each in self._job.stored.answers if each.sample == sample), None):
            self._examiner.books.charge(Spend(target=Bill(reused=1)))
            return stored
        if missing := self._job.stored.instead_of_asking:
            return Answer(self._case.id, sample, error=missing)
        return self._ask(sample)

    def _ask(self, sample: int) -> Answer:
        try:
            answer = self._examiner.asker.ask(self._scope.caller, self._case, sample, self._job.fixtures)
        except NotAsked as refusal:
            self._replayable = False  # Not kept, so that it hides no earlier answer from a replay.
            return Answer(self._case.id, sample, error=str(refusal))
        except CallError as error:
            if isinstance(error, Outage):
                self._scope.causes.append(error.cause)
            answer = Answer(self._case.id, sample, error=str(error))
        self._keep(answer)
        return answer

    def _keep(self, answer: Answer) -> None:
        problem = "the call failed" if answer.error is not None else unstorable(answer)
        if problem:
            self._replayable = False
            answer = Answer(answer.case, answer.sample, error=problem)
        self._examiner.books.keep_answer(answer)

    def _measure(self, key: str) -> Measure:
        adaptive = self._examiner.sampling.is_adaptive(self._case.id, key)
        floor = None if adaptive else self._floor(self._draws[key])
        return measure_of(
            self._job.checks[key], self._draws[key], floor, self._examiner.masker, adaptive=adaptive
        )

    def _floor(self, draws: Sequence[Verdict]) -> float | None:
        if self._examiner.suite.min_agreement is None:
            return None
        floor = float(self._examiner.suite.min_agreement)
        # A calibration's band may straddle the threshold, so only its errors count against it.
        judged = sum(draw.status != "error" for draw in draws) / len(draws)
        return None if self._case.calibration and at_least(judged, floor) else floor

    def _said(self, answers: Sequence[Answer], key: str) -> dict[str, Scalar]:
        for answer in answers:
            if isinstance(table := answer.metadata.get(key), dict | Mapping):
                return dict(self._examiner.masker.metadata(scalars(table)))
        return {}
