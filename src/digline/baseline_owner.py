"""Which suite file each baseline belongs to.

It imports nothing else of digline's, because the plugin asks this even in a project with no suite.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

_FILE_LINE = re.compile(rb'^ *"file": ("(?:[^"\\\n]|\\.)*")', re.MULTILINE)


def baselines_of(suite_file: Path) -> Iterator[Path]:
    """The baselines beside this file that name it. Only their first lines are read."""
    for path in sorted((suite_file.parent / ".digline").glob("*/baselines/*/*.json")):
        try:
            with path.open("rb") as stream:
                found = _FILE_LINE.search(stream.read(2048))
            if found and json.loads(found[1]) == suite_file.name:
                yield path
        except (OSError, ValueError):
            continue
