"""The `digline` command."""

import sys
from collections.abc import Sequence

from digline.cli.arguments import REFUSED, parse
from digline.core.errors import Refusal
from digline.report.wording import printable

__all__ = ["main"]

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        status: int = arguments.verb(arguments)
    except Refusal as refusal:
        print(f"digline: {printable(str(refusal))}", file=sys.stderr)
        return REFUSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
