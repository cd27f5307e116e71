"""The one place in a session that hands out cases, counts the spend and touches the disk.

Without xdist, the runners call it directly. With xdist it lives on the controller, and each
worker reaches it through `channel.py`, so all its methods take and give plain data.
"""

import threading
from collections.abc import Callable, Mapping

import pytest

from digline.core.wording import counted
from digline.plugin.messages import Grant, Opening, Plan, Sighting
from digline.plugin.options import SETTINGS, most_failures
from digline.plugin.record import Record
from digline.plugin.sources import why_stale
from digline.run.answers import Answer, Reply
from digline.run.results import CaseResult, Spend


class Keeper:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = config.stash[SETTINGS]
        self.lock = threading.RLock()
        self.records: list[Record] = []
        self.usage_error: str | None = None
        self.failures = 0
        """Red rows known so far, reported or not, and other tests' failures: what `-x` counts."""
        self.cut_short = False
        self.closed = False
        self.dry: bool = config.option.collectonly or config.option.setuponly
        """No case will be run, and nothing written."""
        self._most_failures = most_failures(config)
        self.on_progress: Callable[[Record], None] = lambda record: None
        self._numbers: dict[tuple[str, str], int] = {}
        self._calls = 0
        self._usd = 0.0

    def open(self, worker: str, plan: Plan) -> Opening:
        option = self._config.option
        # Under `--dist each`, every worker runs the whole suite for itself.
        name = plan.path, worker if getattr(option, "dist", None) == "each" else ""
        if stale := why_stale(worker, plan.sources, (self._config.rootpath / plan.path).parent):
            self.refuse(stale)
        with self.lock:
            if name not in self._numbers:
                self.records.append(Record(plan, self._config.rootpath, self._settings, dry=self.dry))
                self._numbers[name] = len(self.records) - 1
            record = self.records[self._numbers[name]]
        if plan.outline != record.plan.outline:
            self.refuse(
                f"worker {worker} loaded another version of {plan.path} than the others. Update its checkout."
            )
        run_key = record.key if plan.outline.record_responses else None
        return Opening(self._numbers[name], record.gate.reference, run_key)

    def refuse(self, message: str) -> None:
        self.usage_error = self.usage_error or message

    def seek(self, worker: str, suite: int, case: str) -> Sighting:
        """This case's result if there is one, or else the grant to run it if nobody has that."""
        with self.lock:
            record = self.records[suite]
            if case in record.results or record.is_claimed(case):
                return Sighting(result=record.results.get(case))
            if self.is_stopping():
                self.cut_short = True
                return Sighting(stopping=True)
            return Sighting(grant=record.claim(worker, case))

    def claim_next(self, worker: str, suite: int, after: str) -> Grant | None:
        with self.lock:
            return None if self.is_stopping() else self.records[suite].claim(worker, after)

    def is_stopping(self) -> bool:
        return self.closed or 0 < self._most_failures <= self.failures

    def release(self, suite: int, case: str) -> None:
        """The case was not run after all: its fixtures failed or skipped, or `-x` overtook it."""
        with self.lock:
            self.records[suite].release(case)

    def abandon(self, worker: str, reason: str) -> None:
        with self.lock:
            for record in self.records:
                record.abandon(worker, reason)

    def finish(self, suite: int, result: CaseResult, red_rows: int) -> None:
        with self.lock:
            self.records[suite].finish(result)
            self.failures += red_rows
            self.on_progress(self.records[suite])

    def results(self, suite: int, cases: tuple[str, ...]) -> Mapping[str, CaseResult]:
        """Those of these cases that are finished."""
        with self.lock:
            known = self.records[suite].results
            return {case: known[case] for case in cases if case in known}

    def is_stored(self, suite: int) -> bool:
        with self.lock:
            return self.records[suite].is_stored

    def admit(self) -> str | None:
        """Take one call from the session's allowance, or say why it may not be made."""
        most_calls, most_usd = self._settings.max_calls, self._settings.max_usd
        go_on = "Raise it, and add --digline-resume to keep the answers so far."
        with self.lock:
            if most_calls is not None and self._calls >= most_calls:
                return (
                    f"not asked: --digline-max-calls stopped the run at {counted(most_calls, 'call')}. "
                    f"{go_on}"
                )
            if most_usd is not None and round(self._usd, 9) >= most_usd:
                return f"not asked: --digline-max-usd stopped the run at ${most_usd:g}. {go_on}"
            self._calls += 1
        return None

    def charge(self, suite: int, spend: Spend) -> None:
        with self.lock:
            self.records[suite].spend += spend
            self._usd += spend.target.usd + spend.judges.usd
            self.on_progress(self.records[suite])

    def keep_answer(self, suite: int, answer: Answer) -> None:
        with self.lock:
            self.records[suite].started().add_answer(answer)

    def keep_reply(self, suite: int, reply: Reply) -> None:
        with self.lock:
            self.records[suite].started().add_reply(reply)
