"""What lasts from one turn of a conversation to the next."""

import re
import uuid
from dataclasses import dataclass, field
from typing import Any

# Fixed digits within an id, which leave it a valid UUID. They let it be found in a body of any run.
_MARK = "-d191-411e-"
_ID = re.compile(f"[0-9a-f]{{8}}{_MARK}[0-9a-f]{{4}}-[0-9a-f]{{12}}")


def _make_id() -> str:
    random = str(uuid.uuid4())
    return random[:8] + _MARK + random[19:]


def hide_conversation_ids(text: str) -> str:
    """Replaces each conversation id by its reference, so that the text is the same in every run."""
    return _ID.sub("case.conversation_id", text) if _MARK in text else text


@dataclass(slots=True, repr=False, eq=False)
class Session:
    """The state of one sample of one case. It is shared by that sample's turns alone, and is never stored."""

    id: str = field(default_factory=_make_id)
    carried: dict[str, Any] = field(default_factory=dict)
    cookies: Any = None
    """An `http.cookiejar.CookieJar`, once a reply has set a cookie."""
