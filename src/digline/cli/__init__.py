"""The `digline` command."""

import os
import sys
from collections.abc import Sequence

from digline.cli.arguments import REFUSED, parse
from digline.core.errors import Refusal
from digline.report.wording import printable

__all__ = ["main"]

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        status: int = arguments.verb(arguments)
        sys.stdout.flush()
    except Refusal as refusal:
        print(f"digline: {printable(str(refusal))}", file=sys.stderr)
        return REFUSED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
