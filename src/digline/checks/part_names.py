"""Names the parts of a verdict. A name reaches the baseline, which is committed, so it may hold no data.

A digest stands for a key that may be data. It still tells that key from any other, as a mask would not.
"""

import re
from collections.abc import Iterable

from digline.core.digest import digest

_PLAIN_KEY = re.compile(r"[^\W\d][\w-]{0,63}")


def name_path(path: Iterable[str | int]) -> str:
    """Names a place that the suite gave. Only indices and keys that look like identifiers stay readable."""
    steps = []
    for step in path:
        if isinstance(step, int) or _PLAIN_KEY.fullmatch(step):
            steps.append(str(step))
        else:
            steps.append(hide_key(step))
    return ".".join(steps)


def hide_key(key: str) -> str:
    """Returns what stands for a key that is data, as any is that the answer chose."""
    return f"<{digest(key)[:8]}>"
