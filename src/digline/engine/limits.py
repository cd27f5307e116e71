"""Counts calls and dollars against the spend limits."""

from dataclasses import dataclass

from digline.core.wording import pluralize
from digline.engine.settings import Settings


@dataclass(slots=True)
class SpendLimits:
    """Not thread-safe: its owner's lock guards it."""

    settings: Settings
    refusal: str
    """Why a call is not made, with a place for the `option` and one for its `limit`."""
    calls: int = 0
    usd: float = 0.0

    def admit_call(self) -> str | None:
        """Counts one call, or returns why it may not be made."""
        max_calls, max_usd = self.settings.max_calls, self.settings.max_usd
        if max_calls is not None and self.calls >= max_calls:
            return self.refusal.format(option="max-calls", limit=pluralize(max_calls, "call"))
        if max_usd is not None and round(self.usd, 9) >= max_usd:
            return self.refusal.format(option="max-usd", limit=f"${max_usd:g}")
        self.calls += 1
        return None
