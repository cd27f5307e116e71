"""Answers a judge's request from the baseline, if that holds the reply to the very same request.

An entry keeps a digest of each request that its judge got, with a `Mark` for each reply: the numbers, and no
text. The check still runs, and gets a reply that is rebuilt from the mark. So today's threshold applies, and
a check with parts, or with several requests, needs nothing of its own.

Marks are given out in the order in which they were got, and each only once in a run. After the last, and for
any request that the entry lacks, the judge is asked. So every sample of a run is still a separate verdict of
the judge, and none was picked for how it looks. Copies of one unlucky verdict would otherwise confirm a fall.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from digline._util.files import is_users_class
from digline.checks.repeated import Repeated
from digline.checks.wrappers import walk
from digline.core.base import is_built_in
from digline.core.digest import digest
from digline.core.judges import ClaimReply, ItemVerdict, JudgeReply, VerdictsReply, coordinate_of
from digline.gate.gate import Gate
from digline.gate.spec import CheckSpec
from digline.run.results import Judged, Mark

_REASON = "the judge's verdict on this same answer, reused from the baseline, which keeps no reason"


class JudgeLog:
    """One row's requests to its judges: the marks that the baseline has left to give, and today's."""

    def __init__(self, check: CheckSpec, known: Judged, pinned: Sequence[str | None]) -> None:
        self._check = check
        self._pinned = pinned
        self._unused = {request: iter(marks) for request, marks in known.items()}
        self._today: dict[int, list[tuple[str, Mark]]] = {}
        """By sample number."""

    def identify(self, judge: object, asked: object) -> str | None:
        """Returns a digest of all that produces the reply, or None if the judge's code is not all known."""
        if coordinate_of(judge) and not is_users_class(type(judge)):
            return digest(asked)
        if not self._check.has_whole_code:
            return None
        # The user's judge may read its own prompt from a file, which the suite then pins.
        return digest([asked, self._check.code, self._pinned])

    def take_reply(self, request: str, reply_type: type) -> Any:
        """Returns the baseline's next reply to this request, or None if it has no more."""
        marks: Iterator[Mark] = self._unused.get(request, iter(()))
        mark = next(marks, None)
        return None if mark is None else _rebuild_reply(mark, reply_type)

    def add(self, sample: int, request: str, reply: object) -> None:
        mark = _make_mark(reply)
        if mark is not None:
            self._today.setdefault(sample, []).append((request, mark))

    def gather(self, samples: Iterable[int]) -> Judged:
        """Returns what an entry keeps of these samples."""
        judged: dict[str, tuple[Mark, ...]] = {}
        for sample in samples:
            for request, mark in self._today.get(sample, ()):
                judged[request] = (*judged.get(request, ()), mark)
        return dict(sorted(judged.items()))


def open_log(gate: Gate, case: str, check: CheckSpec) -> JudgeLog | None:
    """Returns None for a row whose judge must always be asked."""
    if not (check.judge and check.implementation and check.scores_quality):
        return None
    # A canary or a calibration is there to watch a model, and `Repeated` to measure how a judge wavers.
    if not gate.config.cases[case].is_counted:
        return None
    for inner in walk(check.implementation):
        if isinstance(inner, Repeated) or not is_built_in(inner):  # The user's check may read the reason.
            return None
    pinned = [gate.config.artifact_versions.get(name) for name in gate.config.pinned]
    return JudgeLog(check, gate.find_judged(case, check), pinned)


def _make_mark(reply: object) -> Mark | None:
    if isinstance(reply, JudgeReply):
        return reply.score
    if isinstance(reply, ClaimReply):
        return reply.supported, reply.total
    if isinstance(reply, VerdictsReply):
        return tuple(int(verdict.met) for verdict in reply.verdicts)
    return None


def _rebuild_reply(mark: Mark, reply_type: type) -> Any:
    """Returns None for a mark of another shape, which only a hand could have written."""
    match mark:
        case int() | float() if reply_type is JudgeReply:
            return JudgeReply(mark, _REASON)
        case (supported, total) if reply_type is ClaimReply and 0 <= supported <= total:
            return ClaimReply(supported, total, _REASON)
        case tuple() if reply_type is VerdictsReply:
            return VerdictsReply([ItemVerdict(item, met == 1, _REASON) for item, met in enumerate(mark, 1)])
    return None
