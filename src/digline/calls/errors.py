"""The kinds of failed call that the policy tells apart, and how they are read from a reply or exception."""

import math
import re
import time
from typing import Any

from digline._util.secrets import scrub
from digline.core.calls import CallError
from digline.core.values import Usage
from digline.core.wording import shorten

_REFUSAL_STATUSES = (429, 503, 529)
_MOST_CAUSES = 8
_WAIT_HEADERS = (("retry-after-ms", 0.001), ("x-amz-retry-after", 0.001), ("retry-after", 1.0))
"""Each with its unit, in seconds."""
# Google's APIs give the wait in the body.
_RETRY_DELAY = re.compile(r'"retryDelay"\s*:\s*"(\d+(?:\.\d+)?)s"')


class TransientError(CallError):
    """A temporary failure, so the call is retried. `rate_limited` slows every other call too."""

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
        self.is_refusal = rate_limited
        """The server was too busy for the call, so fewer calls at once may help."""


class UnreadableReply(TransientError):
    """A reply that was paid for and cannot be read. The server is well, so it is asked again at once."""

    def __init__(self, message: str, cost_usd: float | None, usage: Usage | None) -> None:
        super().__init__(message, retry_after=0)
        self.cost_usd = cost_usd
        self.usage = usage


class SystemicError(CallError):
    """A failure that every call would meet. Rows get its first words; the summary gives it once, whole."""

    def __init__(self, cause: str) -> None:
        first_words = re.split(r"[.:;] |\n", scrub(cause), maxsplit=1)[0].rstrip(".")
        super().__init__(f"{shorten(first_words, 140)} (the summary gives the cause in full)")
        self.cause = cause


def make_status_error(message: str, status: int, retry_after: float | None) -> TransientError:
    """Returns the error for an HTTP status that is worth a retry."""
    error = TransientError(message, retry_after=retry_after, rate_limited=status == 429)
    error.is_refusal = status in _REFUSAL_STATUSES
    return error


def find_transient(error: BaseException) -> TransientError | None:
    """Returns the temporary failure behind an exception: ours, or a refusal that an HTTP library raised."""
    for _ in range(_MOST_CAUSES):
        if isinstance(error, TransientError):
            return error
        if isinstance(error, CallError) and error.__suppress_context__ and error.__cause__ is None:
            return None  # Raised `from None`: its status was judged already, or its retries are used up.
        for holder in (read_attribute(error, "response"), error):
            status = _read_status(holder)
            if status in _REFUSAL_STATUSES:
                retry_after = read_retry_after(read_attribute(holder, "headers"))
                return make_status_error(f"status {status}", status, retry_after)
            if status:
                return None
        cause = error.__cause__ or error.__context__
        if cause is None:
            break
        error = cause
    return None


def _read_status(holder: object) -> int:
    """Returns the HTTP status that a library's exception or response holds, or 0."""
    for name in ("status_code", "status", "code"):
        status = read_attribute(holder, name)
        if isinstance(status, int):
            return status
    return 0


def read_retry_after(headers: Any, body: str = "") -> float | None:
    """Returns the seconds that a reply asks to wait. Its headers are looked up in lower case."""
    for name, unit in _WAIT_HEADERS:
        try:
            seconds = _parse_wait(str(headers.get(name)), unit)
        except (AttributeError, TypeError, ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    if delay := _RETRY_DELAY.search(body):
        return float(delay[1]) or None  # It is rounded down to whole seconds, so zero does not mean at once.
    return None


def _parse_wait(value: str, unit: float) -> float:
    """Returns the seconds in a header that holds a date, or a number of `unit` seconds."""
    from email.utils import mktime_tz, parsedate_tz  # Slow to load, and most runs are never asked to wait.

    if date := parsedate_tz(value):
        return mktime_tz(date) - time.time()
    return float(value) * unit


def read_attribute(value: object, name: str) -> Any:
    """Returns an attribute of an object that the user's code made, or None."""
    try:
        return getattr(value, name)
    except Exception:  # A table with attribute access may raise `KeyError` for one that it lacks.
        return None
