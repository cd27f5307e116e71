"""An HTTP reply, and the errors for a bad status, a timeout or a failed connection.

HTTP targets and providers share these rules, whichever library made the request. Each failure becomes one
of three things: a `TransientError`, which is retried; a systemic `CallError`, which every other call would
meet too; or a plain `CallError`, which concerns one case.
"""

import errno
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from digline._util.files import decode
from digline._util.secrets import scrub
from digline.calls.errors import Declined, TransientError, make_status_error
from digline.calls.waits import read_wait
from digline.core.calls import CallError, explain
from digline.core.wording import shorten
from digline.targets.endpoint import strip_auth_and_query

MAX_BODY_BYTES = 32 * 1024 * 1024
CHUNK_SIZE = 64 * 1024

_TRANSIENT_STATUSES = frozenset({408, 429, 502, 503, 504, 520, 521, 522, 523, 524, 529})
_NO_FUNDS = re.compile(r"insufficient_quota|credit balance|billing_hard_limit|API usage limits", re.I)
# Google's APIs suggest a short wait even when the day's quota has run out.
_DAILY_QUOTA = re.compile(r'"quotaId"\s*:\s*"[\w-]*PerDay')
_FLAGGED_INPUT = re.compile(r"flagged_input|input was flagged|content.?(policy|filter)", re.I)
_UNKNOWN_MODEL = re.compile(r"model_not_found|model identifier is invalid|on-demand throughput", re.I)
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

    @property
    def _legacy_charset(self) -> str | None:
        declared = re.search(r'charset="?(?!utf)(\w[\w-]*)', self.headers.get("content-type", ""), re.I)
        return declared[1] if declared else None

    def text(self) -> str:
        """Raises `UnicodeError`. Unicode comes first, since servers declare Latin-1 by default."""
        try:
            return decode(self.body)
        except UnicodeError:
            try:
                return decode(self.body, self._legacy_charset)
            except LookupError:
                raise UnicodeError("the body declares a charset that Python does not know") from None

    def json(self) -> Any:
        try:
            return json.loads(self.text() if self._legacy_charset else self.body)
        except RecursionError:
            raise CallError(self.describe("JSON that is nested too deeply to read")) from None
        except ValueError:
            raise CallError(self.describe("something that is not JSON")) from None

    def describe(self, what: str = "") -> str:
        """Returns a sentence with the status, the content type, `what` was wrong and the body's start."""
        kind = excerpt(self.headers.get("content-type", "").partition(";")[0]) or "no content type"
        start = excerpt(self.body.decode("utf-8-sig", "replace"))
        head = f"{self.source} answered {self.status} ({kind})"
        if what:
            head += f" with {what}"
        if not start:
            return f"{head}; the body was empty."
        return f"{head}: `{start}`."

    def to_error(self, *, from_model: bool = False) -> CallError:
        """Returns the error for a status outside 2xx. `from_model` says that a provider sent it.

        A provider's 409 or 500 is transient, and its 404 means an unknown model. An application's 409 or 500
        may be a bug that a retry would hide, and its 404 may concern only one case.
        """
        if 300 <= self.status < 400:
            location = excerpt(strip_auth_and_query(self.headers.get("location", ""))) or "no location"
            return CallError(
                f"{self.source} answered {self.status}, a redirect to {location}. Redirects are not "
                "followed, since they could carry keys and cases elsewhere. Give the final URL.",
                systemic=True,
            )
        return self._classify(self.status, self.describe(), from_model=from_model)

    def find_inner_error(self, data: Any) -> CallError | None:
        """Returns the error for a status that a provider's 2xx reply, `data`, holds as `error.code`.

        A gateway such as OpenRouter sends its 200 before the model answers, so it reports failures there.
        """
        match data:
            case {"error": {"code": int(code)}} if 400 <= code < 600:
                return self._classify(code, self.describe(f"the error {code}"), from_model=True)
            # Any other failure of a choice is left to the reader, which counts what it cost.
            case {"choices": [{"error": {"code": int(code)}} as choice, *_]} if code in _TRANSIENT_STATUSES:
                return self.find_inner_error(choice)
        return None

    def _classify(self, status: int, message: str, *, from_model: bool) -> CallError:
        """Returns the kind of error that a status of 400 or more calls for, given the headers and body."""
        start = self.body[:CHUNK_SIZE].decode("utf-8", "replace")
        if _is_out_of_quota(status, start):
            return make_quota_error(message)
        if self._should_retry(status, from_model=from_model):
            return make_status_error(message, status, read_wait(status, self.headers, start))
        if status in (400, 403) and _FLAGGED_INPUT.search(start):
            return Declined(f"{message} A content filter refused this input.")
        if status in (401, 403, 407):
            return CallError(f"{message} Check the credentials.", systemic=True)
        if from_model and (status == 404 or _UNKNOWN_MODEL.search(start)):
            return CallError(f"{message} Check the model's name and the base URL.", systemic=True)
        if status in (405, 429):
            return CallError(message, systemic=True)
        if 400 <= status < 500:
            return Declined(message, status)
        return CallError(message)

    def _should_retry(self, status: int, *, from_model: bool) -> bool:
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return advice == "true"
        if status in _TRANSIENT_STATUSES:
            return True
        return from_model and (status == 409 or (status >= 500 and status != 501))


def make_quota_error(message: str) -> CallError:
    return CallError(f"{message} The quota is used up, so waiting will not help.", systemic=True)


def _is_out_of_quota(status: int, body: str) -> bool:
    """Whether funds or a long-term quota have run out, as opposed to a rate limit that will lift."""
    if status == 402 or (status in (400, 429) and _NO_FUNDS.search(body)):
        return True
    return status == 429 and bool(_DAILY_QUOTA.search(body))


def limit_size(source: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Passes a body's chunks on, and raises `CallError` over the limit. Decompress them first."""
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_BODY_BYTES:
            raise CallError(f"{source} sent a reply over the limit of {MAX_BODY_BYTES >> 20} MB.")
        yield chunk


def excerpt(text: str, most: int = 200) -> str:
    """Returns the start of a text on one line, with secrets masked and control characters replaced."""
    text = re.sub(r";base64,[\w+/\\=]+", ";base64,…", text)  # A server may quote the file that it rejects.
    line = shorten(" ".join(scrub(scrub(text)[: most * 20], pieces=True).split()), most)
    return "".join(char if char.isprintable() else "\ufffd" for char in line)


def make_timeout_error(source: str, seconds: float, *, connecting: bool = False) -> CallError:
    """Returns the error for a late reply, or with `connecting` for a connection that was never accepted.

    A late reply is not retried: the call may still run, and be billed.
    """
    if connecting:
        return _make_connect_error(source, f"it accepted no connection within {seconds:g} s")
    fix = "If it needs longer, raise `timeout`. If it queues calls, lower `concurrency`."
    return CallError(f"{source} gave no whole reply within {seconds:g} s. {fix}")


def translate_connection_error(source: str, error: BaseException, trust: str = "SSL_CERT_FILE") -> CallError:
    """Turns any HTTP library's connection error into a `CallError`, by looking at its causes.

    `trust` is the variable from which that library reads the certificates to trust.
    """
    import socket  # These are slow to load, and not needed to declare a target.
    import ssl
    from http.client import IncompleteRead

    causes = list(_walk_causes(error))
    why = excerpt(explain(causes[-1]))
    for cause in causes:
        match cause:
            case ConnectionRefusedError():
                fix = "Start the service, or correct the URL"
                return _make_connect_error(source, f"nothing is listening there. {fix}")
            case socket.gaierror():
                return _make_connect_error(source, "the host's name is not known. Check the URL")
            case ssl.SSLCertVerificationError(verify_message=flaw):
                fix = f"For a private authority, name its certificate in `{trust}`."
                return CallError(f"the certificate of {source} is not trusted: {flaw}. {fix}", systemic=True)
            case ssl.SSLError() if not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
                return _make_connect_error(source, f"TLS failed ({cause.reason}). Check that it speaks https")
            case OSError() if cause.errno in _NO_ROUTE or "Tunnel connection failed" in str(cause):
                return _make_connect_error(source, excerpt(str(cause)))
            case IncompleteRead():  # The last cause then complains of a chunk's length, which would mislead.
                why = "the reply stopped before its end. See the server's log"
    return TransientError(f"the connection to {source} broke: {why}.")


def _make_connect_error(source: str, why: str) -> TransientError:
    return TransientError(f"cannot reach {source}: {why}.", systemic=True)


def _walk_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an exception and those behind it, whether they are chained or passed as an argument."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        wrapped = (argument for argument in error.args if isinstance(argument, BaseException))
        error = error.__cause__ or next(wrapped, None) or error.__context__
