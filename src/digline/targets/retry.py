"""The one retry policy, for HTTP targets, providers and judges."""

import random
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from digline.core.errors import CallError
from digline.core.fields import is_number, only
from digline.run.stopping import pause
from digline.targets.throttle import LONGEST_WAIT, Throttle

T = TypeVar("T")

Seconds = Annotated[
    float,
    only(
        "a number of seconds above 0 and at most 86400",
        lambda value: is_number(value) and 0 < value <= 86400,
        type="number",
        exclusiveMinimum=0,
        maximum=86400,
    ),
]

_FIRST_WAIT = 0.5
_LONGEST_BACK_OFF = 8.0
_jitter = random.Random().uniform  # Not the shared generator, which tests seed.


class TransientError(CallError):
    """A failure that may pass, so the call is made again. `rate_limited` slows every other call too."""

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        rate_limited: bool = False,
        systemic: bool = False,
    ) -> None:
        super().__init__(message, systemic=systemic or rate_limited)
        self.retry_after = retry_after
        self.rate_limited = rate_limited


def with_retries(attempt: Callable[[], T], retries: int, throttle: Throttle) -> tuple[T, float]:
    """The result, and the milliseconds that the successful attempt alone took."""
    failures = 0
    while True:
        throttle.enter(failures)
        succeeded, hold = False, None
        try:
            started = time.perf_counter()
            result = attempt()
            succeeded = True
            return result, (time.perf_counter() - started) * 1000
        except TransientError as error:
            wait = _wait_after(error, failures)
            hold = wait if error.rate_limited else None
            failures += 1
            if failures > retries:
                tried = f" Gave up after {failures} attempts." if retries else ""
                raise CallError(f"{error}{tried}", systemic=error.systemic) from None
        finally:
            throttle.leave(succeeded=succeeded, hold=hold)
        if hold is None:
            pause(wait)


def _wait_after(error: TransientError, failures: int) -> float:
    if error.retry_after is None:
        return min(_FIRST_WAIT * 2.0 ** min(failures, 10), _LONGEST_BACK_OFF) * _jitter(0.75, 1)
    if error.retry_after > LONGEST_WAIT:
        raise CallError(
            f"{error} It asks for a wait of {error.retry_after:.0f} s, and digline waits "
            f"{LONGEST_WAIT:.0f} s at most. Run again later.",
            systemic=True,
        ) from None
    return error.retry_after
