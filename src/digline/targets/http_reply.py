"""An HTTP reply, and the errors for a bad status, a timeout or a failed connection.

HTTP targets and providers share these rules, whichever library made the request. Each failure becomes one
of three things: a `TransientError`, which is retried; a systemic `CallError`, which every other call would
meet too; or a plain `CallError`, which concerns one case.
"""

import errno
import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from digline.core.calls import CallError, explain
from digline.core.wording import shorten
from digline.run.files import decode
from digline.run.secrets import scrub
from digline.targets.endpoint import strip_auth_and_query
from digline.targets.retry import TransientError

MAX_BODY_BYTES = 32 * 1024 * 1024
CHUNK_SIZE = 64 * 1024

_TRANSIENT_STATUSES = frozenset({408, 429, 502, 503, 504, 529})
_NO_FUNDS = re.compile(r"insufficient_quota|credit balance|billing_hard_limit|API usage limits", re.I)
_LONG_QUOTA = re.compile(r"quota|per day", re.I)
_SHORT_QUOTA = re.compile(r"per.?(min|sec)|retry in", re.I)
_UNKNOWN_MODEL = re.compile(r"model_not_found|model identifier is invalid|on-demand throughput", re.I)
_WAIT_HEADERS = (("retry-after-ms", 0.001), ("x-amz-retry-after", 0.001), ("retry-after", 1.0))


_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH)


@dataclass(frozen=True, slots=True)
class HttpReply:
    """A reply whose body has been read in full."""

    source: str
    """Who answered, as messages name it."""
    status: int
    headers: Mapping[str, str]
    """Looked up in lower case."""
    body: bytes

    @classmethod
    def read(cls, source: str, status: int, headers: Mapping[str, str], chunks: Iterable[bytes]) -> Self:
        """Reads the body's chunks, up to a size limit. Pass them decompressed, so the limit bounds memory."""
        body = bytearray()
        for chunk in chunks:
            if len(body) + len(chunk) > MAX_BODY_BYTES:
                raise CallError(f"{source} sent a reply over the limit of {MAX_BODY_BYTES >> 20} MB.")
            body += chunk
        return cls(source, status, headers, bytes(body))

    def text(self) -> str:
        declared = re.search(r'charset="?([\w-]+)', self.headers.get("content-type", ""), re.I)
        if not (decoded := decode(self.body, declared[1] if declared else None)):
            raise UnicodeError("the body is neither Unicode nor in the charset that it declares")
        return decoded.text

    def json(self) -> Any:
        try:
            return json.loads(self.text())
        except RecursionError:
            raise CallError(self.describe("JSON that is nested too deeply to read")) from None
        except ValueError:
            raise CallError(self.describe("something that is not JSON")) from None

    def describe(self, what: str = "") -> str:
        """Returns a sentence with the status, the content type, `what` was wrong and the body's start."""
        kind = excerpt(self.headers.get("content-type", "").partition(";")[0]) or "no content type"
        start = excerpt(self.body.decode("utf-8-sig", "replace"))
        head = f"{self.source} answered {self.status} ({kind})" + (f" with {what}" if what else "")
        return f"{head}: `{start}`." if start else f"{head}; the body was empty."

    def to_error(self, *, from_model: bool = False) -> CallError:
        """Returns the error for a status outside 2xx. `from_model` says that a provider sent it.

        A provider's 500 is transient, and its 404 means an unknown model. An application's 500 is a bug
        that a retry would hide, and its 404 may concern only one case.
        """
        if 300 <= self.status < 400:
            location = excerpt(strip_auth_and_query(self.headers.get("location", ""))) or "no location"
            return CallError(
                f"{self.source} answered {self.status}, a redirect to {location}. Redirects are not "
                "followed, since they could carry keys and cases elsewhere. Give the final URL.",
                systemic=True,
            )
        start, wait = self.body[:CHUNK_SIZE].decode("utf-8", "replace"), _read_retry_after(self.headers)
        if self._is_out_of_quota(start, wait):
            return self.to_quota_error()
        if self.status in (401, 403, 407):
            return CallError(f"{self.describe()} Check the credentials.", systemic=True)
        if self.status in _TRANSIENT_STATUSES or (from_model and self.status == 500):
            return TransientError(self.describe(), retry_after=wait, rate_limited=self.status == 429)
        if from_model and (self.status == 404 or _UNKNOWN_MODEL.search(start)):
            return CallError(f"{self.describe()} Check the model's name and the base URL.", systemic=True)
        return CallError(self.describe(), systemic=self.status == 405)

    def to_quota_error(self) -> CallError:
        return CallError(f"{self.describe()} The quota is used up, so waiting will not help.", systemic=True)

    def _is_out_of_quota(self, start: str, wait: float | None) -> bool:
        """Whether funds or a long-term quota have run out, as opposed to a rate limit that will lift."""
        if self.status == 402 or (self.status in (400, 429) and _NO_FUNDS.search(start)):
            return True
        lasting = _LONG_QUOTA.search(start) and not _SHORT_QUOTA.search(start)
        return self.status == 429 and wait is None and bool(lasting)


def _read_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in _WAIT_HEADERS:
        if (value := headers.get(name)) and (seconds := _parse_wait(value, unit)) is not None:
            return max(seconds, 0.0)
    return None


def _parse_wait(value: str, unit: float) -> float | None:
    """Returns the seconds that a header asks to wait. It holds a date, or a number of `unit` seconds."""
    from email.utils import mktime_tz, parsedate_tz

    try:
        if date := parsedate_tz(value):
            return mktime_tz(date) - time.time()
        return float(value) * unit if math.isfinite(float(value)) else None
    except (ValueError, OverflowError):
        return None


def excerpt(text: str, most: int = 200) -> str:
    """Returns the start of a text on one line, with secrets masked and control characters replaced."""
    line = shorten(" ".join(scrub(text)[: most * 20].split()), most)
    return "".join(each if each.isprintable() else "\ufffd" for each in line)


def make_timeout_error(source: str, seconds: float, *, connecting: bool = False) -> CallError:
    """Returns the error for a late reply, or with `connecting` for a connection that was never accepted.

    A late reply is not retried: the call may still run, and be billed.
    """
    if connecting:
        return _make_connect_error(source, f"it accepted no connection within {seconds:g} s")
    message = f"{source} gave no whole reply within {seconds:g} s. If it needs longer, raise `timeout`."
    return CallError(message)


def translate_connection_error(source: str, error: BaseException) -> CallError:
    """Turns any HTTP library's connection error into a `CallError`, by looking at its causes."""
    causes = list(_walk_causes(error))
    for cause in causes:
        if failure := _translate_cause(source, cause):
            return failure
    return TransientError(f"the connection to {source} broke: {excerpt(explain(causes[-1]))}.")


def _translate_cause(source: str, cause: BaseException) -> CallError | None:
    import socket
    import ssl  # Slow to load, and not needed to declare a target.

    if isinstance(cause, ConnectionRefusedError):
        why = "nothing is listening there. Start the service, or correct the URL"
        return _make_connect_error(source, why)
    if isinstance(cause, socket.gaierror):
        return _make_connect_error(source, "the host's name is not known. Check the URL")
    if isinstance(cause, ssl.SSLCertVerificationError):
        message = (
            f"the certificate of {source} is not trusted: {cause.verify_message}. "
            "For a private authority, name its certificate in `SSL_CERT_FILE`."
        )
        return CallError(message, systemic=True)
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return _make_connect_error(source, f"TLS failed ({cause.reason}). Check that it speaks https")
    if isinstance(cause, OSError) and (cause.errno in _NO_ROUTE or "Tunnel connection failed" in str(cause)):
        return _make_connect_error(source, excerpt(str(cause)))
    return None


def _make_connect_error(source: str, why: str) -> TransientError:
    return TransientError(f"cannot reach {source}: {why}.", systemic=True)


def _walk_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an exception and those behind it, whether they are chained or passed as an argument."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        wrapped = (each for each in error.args if isinstance(each, BaseException))
        error = error.__cause__ or next(wrapped, None) or error.__context__
