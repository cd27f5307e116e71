"""Counts calls and dollars against the spend limits."""

from dataclasses import dataclass

from digline.core.wording import pluralize
from digline.engine.settings import Settings

_DEARER = 2


@dataclass(slots=True)
class SpendLimits:
    """Not thread-safe: its owner's lock guards it."""

    settings: Settings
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
        if (max_usd := self.settings.max_usd) is None:
            return True
        return self.dearest is not None and self.usd + calls * self.dearest * _DEARER <= max_usd

    def check_usd(self) -> str | None:
        """Returns why no further call may be made, if the dollar cap is reached."""
        if (max_usd := self.settings.max_usd) is not None and round(self.usd, 9) >= max_usd:
            return self.refusal.format(option="max-usd", limit=f"${max_usd:g}")
        return None

    def admit_call(self) -> str | None:
        """Counts one call, or returns why it may not be made."""
        max_calls = self.settings.max_calls
        if max_calls is not None and self.calls >= max_calls:
            return self.refusal.format(option="max-calls", limit=pluralize(max_calls, "call"))
        if refusal := self.check_usd():
            return refusal
        self.calls += 1
        return None
