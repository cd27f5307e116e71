"""A prompt kept in a file, with `{name}` where a case's variables go."""

import codecs
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from digline.core.errors import Refusal
from digline.core.wording import listed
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
    try:
        if not path.is_file():
            raise Refusal(f"there is no file at {path}. Create it, or correct the path.")
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise Refusal(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip():
        raise Refusal(f"{path} is empty. Write the prompt in it.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
