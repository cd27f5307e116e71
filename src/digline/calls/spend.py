"""Counts calls and dollars against the spend limits."""

from dataclasses import dataclass

from digline.core.wording import pluralize

_DEARER = 2


@dataclass(slots=True)
class SpendLimits:
    """The caps of a session or an audit. Not thread-safe: its owner's lock guards it."""

    max_calls: int | None
    max_usd: float | None
    refusal: str
    """Why a call is not made, with a place for the `option` and one for its `limit`."""
    calls: int = 0
    usd: float = 0.0
    dearest: float | None = None
    """The most that one call has cost."""

    def add_call(self, usd: float) -> None:
        self.usd += usd
        self.dearest = max(self.dearest or 0.0, usd)

    def affords(self, calls: int) -> bool:
        """Tells whether so many calls would stay under the dollar cap, even if they were unusually dear."""
        if self.max_usd is None:
            return True
        return self.dearest is not None and self.usd + calls * self.dearest * _DEARER <= self.max_usd

    def check_usd(self, refusal: str | None = None) -> str | None:
        """Returns why no further call may be made, if the dollar cap is reached."""
        if self.max_usd is not None and round(self.usd, 9) >= self.max_usd:
            return (refusal or self.refusal).format(option="max-usd", limit=f"${self.max_usd:g}")
        return None

    def admit_call(self, refusal: str | None = None) -> str | None:
        """Counts one call, or returns why it may not be made. `refusal` words that in place of its own."""
        if self.max_calls is not None and self.calls >= self.max_calls:
            limit = pluralize(self.max_calls, "call")
            return (refusal or self.refusal).format(option="max-calls", limit=limit)
        if over_budget := self.check_usd(refusal):
            return over_budget
        self.calls += 1
        return None
