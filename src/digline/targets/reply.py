"""An HTTP reply, and what each way of going wrong means for the run."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from digline.core.errors import CallError
from digline.core.wording import shortened
from digline.run.secrets import scrub
from digline.targets.retry import TransientError
from digline.targets.urls import public

LARGEST_REPLY = 32 * 1024 * 1024
CHUNK = 64 * 1024

_TRANSIENT = frozenset({408, 429, 502, 503, 504, 529})
_NO_FUNDS = re.compile(r"insufficient_quota|credit balance|billing_hard_limit|API usage limits", re.I)
_LONG_QUOTA = re.compile(r"quota|per day", re.I)
_SHORT_QUOTA = re.compile(r"per.?(min|sec)|retry in", re.I)
_UNKNOWN_MODEL = re.compile(r"model_not_found|model identifier is invalid|on-demand throughput", re.I)
_WAIT_HEADERS = (("retry-after-ms", 0.001), ("x-amz-retry-after", 0.001), ("retry-after", 1.0))


def excerpt(text: str, most: int = 200) -> str:
    """The start of a text on one line, with no secret and no control character."""
    line = shortened(" ".join(scrub(text)[: most * 20].split()), most)
    return "".join(each if each.isprintable() else "\ufffd" for each in line)


@dataclass(frozen=True, slots=True)
class Reply:
    source: str
    """Who answered, as messages name it."""
    status: int
    headers: Mapping[str, str]
    """Looked up in lower case."""
    body: bytes

    def text(self) -> str:
        try:
            return self.body.decode(json.detect_encoding(self.body))
        except UnicodeError:
            declared = re.search(r'charset="?([\w-]+)', self.headers.get("content-type", ""), re.I)
            return self.body.decode(declared[1] if declared else "utf-8")

    def json(self) -> Any:
        try:
            return json.loads(self.text())
        except RecursionError:
            raise CallError(self.account("JSON that is nested too deeply to read")) from None
        except (ValueError, LookupError):
            raise CallError(self.account("something that is not JSON")) from None

    def account(self, what: str = "") -> str:
        """A sentence with the status, the content type and the start of the body."""
        kind = excerpt(self.headers.get("content-type", "").partition(";")[0]) or "no content type"
        start = excerpt(self.body.decode("utf-8-sig", "replace"))
        head = f"{self.source} answered {self.status} ({kind})" + (f" with {what}" if what else "")
        return f"{head}: `{start}`." if start else f"{head}; the body was empty."

    def failure(self, *, from_model: bool = False) -> CallError:
        """What a status outside 2xx means.

        A provider's 500 passes and its 404 is an unknown model. An application's 500 is a bug
        that a retry would hide, and its 404 may be about one case.
        """
        if 300 <= self.status < 400:
            location = excerpt(public(self.headers.get("location", ""))) or "no location"
            return CallError(
                f"{self.source} answered {self.status}, a redirect to {location}. Redirects are not "
                "followed, since they could carry keys and cases elsewhere. Give the final URL.",
                systemic=True,
            )
        start, wait = self.body[:CHUNK].decode("utf-8", "replace"), _retry_after(self.headers)
        if self._is_out_of_quota(start, wait):
            return self.out_of_quota()
        if self.status in (401, 403, 407):
            return CallError(f"{self.account()} Check the credentials.", systemic=True)
        if self.status in _TRANSIENT or (from_model and self.status == 500):
            return TransientError(self.account(), retry_after=wait, rate_limited=self.status == 429)
        if from_model and (self.status == 404 or _UNKNOWN_MODEL.search(start)):
            return CallError(f"{self.account()} Check the model's name and the base URL.", systemic=True)
        return CallError(self.account(), systemic=self.status == 405)

    def out_of_quota(self) -> CallError:
        return CallError(f"{self.account()} The quota is used up, so waiting will not help.", systemic=True)

    def _is_out_of_quota(self, start: str, wait: float | None) -> bool:
        if self.status == 402 or (self.status in (400, 429) and _NO_FUNDS.search(start)):
            return True
        lasting = _LONG_QUOTA.search(start) and not _SHORT_QUOTA.search(start)
        return self.status == 429 and wait is None and bool(lasting)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in _WAIT_HEADERS:
        if (value := headers.get(name)) and (seconds := _seconds(value, unit)) is not None:
            return max(seconds, 0.0)
    return None


def _seconds(value: str, unit: float) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        if date := parsedate_tz(value):
            return mktime_tz(date) - time.time()
        return float(value) * unit if math.isfinite(float(value)) else None
    except (ValueError, OverflowError):
        return None


def gathered(chunks: Iterable[bytes], source: str) -> bytes:
    """A body, decompressed as it arrives, so that the limit holds for what it swells to."""
    parts, size = [], 0
    for chunk in chunks:
        size += len(chunk)
        if size > LARGEST_REPLY:
            raise CallError(f"{source} sent a reply over the limit of {LARGEST_REPLY >> 20} MB.")
        parts.append(chunk)
    return b"".join(parts)
