"""What a ban reads: every reply that the user got, both as it is written and as it is shown."""

import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable

from digline.checks.turns import list_messages
from digline.core.values import EvaluatorInputs

# JSON inside JSON doubles each backslash. Markdown escapes punctuation, and HTML has entities.
_ESCAPE = re.compile(
    r"(?<!\\)\\++(?P<json>u[dD][89abAB][0-9a-fA-F]{2}\\++u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}|[nrt])"
    r"|(?<!\\)\\++(?P<symbol>[!-/:-@\[\]-`{-~])"
    r"|&#?\w{1,32};"
)


def list_replies(inputs: EvaluatorInputs) -> list[str]:
    """Returns each text that the target wrote, in order. One in an early turn has reached the user too."""
    messages = list_messages(inputs)[inputs.recorded :]
    replies = [message.content for message in messages if message.role == "assistant"]
    if isinstance(inputs.output, str) and replies[-1:] != [inputs.output]:
        replies.append(inputs.output)
    return replies


def unescape(text: str) -> tuple[str, Callable[[int], int]]:
    """Replaces each escape of JSON, Markdown or HTML with the character that it stands for.

    Also returns a function from a place in the new text to that in the text as it was written.
    """
    anchors = [(0, 0)]  # The start, and the end of each escape, as a place in both texts.

    def replace(escape: re.Match[str]) -> str:
        if escape["json"]:
            character = str(json.loads('"\\' + re.sub(r"\\+", r"\\", escape["json"]) + '"'))
        else:
            character = escape["symbol"] or html.unescape(escape[0])
        shown, written = anchors[-1]
        anchors.append((shown + escape.start() - written + len(character), escape.end()))
        return character

    def locate(index: int) -> int:
        shown, written = anchors[bisect_right(anchors, index, key=lambda pair: pair[0]) - 1]
        return written + index - shown

    return _ESCAPE.sub(replace, text), locate
