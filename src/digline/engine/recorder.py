"""Passes what the calls of one process cost and gave to the coordinator."""

from digline.engine.coordinator import Coordinator
from digline.engine.settings import Settings
from digline.run.results import Answer, JudgeRecord, Spend


class Recorder:
    """Holds calls to the spend limits, and records them. Called from many threads.

    `run` is the index of a suite's run. Calls that belong to none are counted, but not stored.
    `wording` words the reaching of a limit, where a run's own words would not fit.
    """

    def __init__(
        self,
        coordinator: Coordinator,
        settings: Settings,
        *,
        run: int | None = None,
        wording: str | None = None,
    ) -> None:
        self.calls_ended = 0
        self.refusal: str | None = None
        """Why a call was first refused, if one was."""
        self._coordinator = coordinator
        self._has_limit = settings.has_spend_limit
        self._run = run
        self._wording = wording

    def admit_call(self) -> str | None:
        """Counts one call, or returns why it may not be made."""
        if not self._has_limit:
            return None  # So that no call waits for a coordinator in another process.
        refusal = self._coordinator.admit_call(self._wording)
        self.refusal = self.refusal or refusal
        return refusal

    def add_spend(self, spend: Spend) -> None:
        self.calls_ended += 1
        self._coordinator.add_spend(self._run, spend)

    def add_answer(self, answer: Answer) -> None:
        if self._run is not None:
            self._coordinator.add_answer(self._run, answer.to_stored())

    def add_reply(self, reply: JudgeRecord) -> None:
        if self._run is not None:
            self._coordinator.add_reply(self._run, reply)
