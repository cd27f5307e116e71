"""One suite's account with the keeper, in the form that the engine asks for."""

from dataclasses import dataclass

from digline.plugin.keeper import Keeper
from digline.run.answers import Answer, Reply
from digline.run.results import Spend


@dataclass
class SuiteBooks:
    keeper: Keeper
    suite: int
    capped: bool
    """Without a cap, no call need wait for the controller's word."""
    calls_ended: int = 0

    def admit(self) -> str | None:
        return self.keeper.admit() if self.capped else None

    def charge(self, spend: Spend) -> None:
        self.calls_ended += 1
        self.keeper.charge(self.suite, spend)

    def keep_answer(self, answer: Answer) -> None:
        self.keeper.keep_answer(self.suite, answer)

    def keep_reply(self, reply: Reply) -> None:
        self.keeper.keep_reply(self.suite, reply)
