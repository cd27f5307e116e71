"""A prompt kept in a file, with `{name}` where a case's variables go."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from digline.core.errors import Refusal
from digline.core.wording import listed
from digline.run.files import read_text
from digline.targets.plain import NotPlain, sorted_json

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")


class TextTemplate:
    """One pass over `{identifier}`: other braces stay, and what a variable holds is never read again."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self.sha = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
        self.variables = frozenset(_PLACEHOLDER.findall(text))

    def render(self, vars: Mapping[str, Any]) -> str:
        if missing := sorted(self.variables - vars.keys()):
            raise Refusal(f"{self.name} needs a value for {listed(missing)}. Add it to the case's `vars`.")
        return _PLACEHOLDER.sub(lambda match: self._rendered(match[1], vars[match[1]]), self.text)

    def _rendered(self, name: str, value: object) -> str:
        if type(value) is str:
            return value
        try:
            text = sorted_json(value)
        except NotPlain as error:
            raise Refusal(
                f"{self.name} cannot render `{name}`: it holds {error}, which may not read the same in "
                "every run. Pass text, numbers, lists or tables."
            ) from None
        return str(json.loads(text)) if text.startswith('"') else text


class PromptTemplate(TextTemplate):
    """Reads its file once, here. A byte-order mark or CRLF line ends change neither `text` nor `sha`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        super().__init__(_read(self.path), self.path.name)

    def __repr__(self) -> str:
        return f"PromptTemplate({str(self.path)!r})"


def _read(path: Path) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises on a name that is too long)
        raise Refusal(f"there is no file at {path}. Create it, or correct the path.")
    if not (text := read_text(path)).strip():
        raise Refusal(f"{path} is empty. Write the prompt in it.")
    return text
