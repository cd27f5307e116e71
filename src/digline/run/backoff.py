"""How long to wait before a call is made again."""

import random

from digline.core.calls import CallError

MAX_WAIT = 60.0

_FIRST_BACKOFF = 0.5
_MAX_BACKOFF = 8.0
_jitter = random.Random().uniform  # Not the shared generator, which tests seed.


def choose_wait(failure: str, retry_after: float | None, failures: int) -> float:
    """Returns the wait that the server asked for, or a backoff. Raises `CallError` if that is too long."""
    if retry_after is None:
        return min(_FIRST_BACKOFF * 2.0 ** min(failures, 10), _MAX_BACKOFF) * _jitter(0.75, 1)
    if retry_after > MAX_WAIT:
        raise CallError(
            f"{failure} It asks for a wait of {retry_after:.0f} s, and digline waits "
            f"{MAX_WAIT:.0f} s at most. Run again later.",
            systemic=True,
        ) from None
    return retry_after
