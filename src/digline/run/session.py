"""What lasts from one turn of a conversation to the next."""

import uuid
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, repr=False, eq=False)
class Session:
    """The state of one sample of one case. It is shared by that sample's turns alone, and is never stored."""

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    carried: dict[str, Any] = field(default_factory=dict)
    cookies: Any = None
    """An `http.cookiejar.CookieJar`, once a reply has set a cookie."""
