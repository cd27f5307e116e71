"""What the verbs write to standard output."""

import json
import sys


def say(text: str) -> None:
    # A console or pipe that is not UTF-8 must not turn a verdict into a traceback.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def say_json(data: object) -> None:
    print(json.dumps(data, indent=2))
