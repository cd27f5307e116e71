"""Reads promptfoo's prompts: texts, files of them, and lists of messages.

digline's templates have variables and no logic. So a text that needs more is filled in now, for each case,
and the prompt reads the result from a variable.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from digline._util.files import find_project_root, make_relative
from digline.core.wording import shorten
from digline.importing.document import DATA_SUFFIXES, Gap, Node, collect_gap
from digline.importing.model import ImportedCase, Table, name_function
from digline.importing.templates import VARIABLE, dump, has_syntax, render

_PATH = re.compile(r"[^\s{}]+\.(?:txt|md|j2|jsonl?|ya?ml|csv|[cm]?[jt]s|py)(?::\w+)?")
_FUNCTION = re.compile(r"(?:file://)?([^\s{}*]+\.(?:[cm]?js|py(?=:)))(?::([\w$]+))?")
_SEPARATOR = re.compile(r"^[ \t]*---[ \t]*$", re.MULTILINE)
_DUMPED = re.compile(r'("(?:content|text)"\s*:\s*)\{\{\s*([\w.]+)\s*\|\s*dump\s*\}\}')
"""promptfoo's way to put a variable in JSON as a string."""
_SINGLE_BRACES = re.compile(r"(?<!\{)\{[^\W\d]\w*\}")


@dataclass
class Prompt:
    node: Node
    label: str | None
    messages: list[tuple[str, str]]
    """Each role with its text."""
    file: Path | None = None
    """Set if the prompt is the whole of a text file."""
    names: list[str] = field(default_factory=list)
    """What a provider's `prompts` may call it."""
    script: Table | None = None
    """The function that builds the messages, if one does."""

    def rewrite(self, change: Callable[[str], str]) -> bool:
        """Changes each message's text, and tells whether any is now different."""
        messages = [(role, change(text)) for role, text in self.messages]
        if messages == self.messages:
            return False
        self.messages, self.file = messages, None
        return True

    @property
    def variables(self) -> list[str]:
        return VARIABLE.findall("\n".join(text for _, text in self.messages))

    @property
    def is_text(self) -> bool:
        return [role for role, _ in self.messages] == ["user"]

    def as_target_keys(self) -> Table:
        if self.script:
            return {}
        if self.file and is_in_project(self.file, self.node.folder):
            return {"prompt_file": make_relative(self.file, self.node.folder)}
        if self.is_text:
            return {"prompt": self.messages[0][1]}
        return {"prompt": [{"role": role, "content": text} for role, text in self.messages]}


def is_in_project(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(find_project_root(folder))


def read_prompts(node: Node, gaps: list[Gap]) -> list[Prompt]:
    entries = node.entries()
    if node.value is None:
        entries = [node.holding("{{prompt}}")]
    elif isinstance(node.value, dict) and not node.value.keys() & {"id", "raw"}:
        entries = [node[path].holding({"raw": path, "label": label}) for path, label in node.value.items()]
    elif entries and all(isinstance(entry.value, dict) and "role" in entry.value for entry in entries):
        entries = [node]  # promptfoo has no such form, but there is only one thing that it can mean.
    prompts = []
    for entry in entries:
        with collect_gap(gaps):
            prompts += _read_entry(entry, gaps)
    return prompts


def _read_entry(node: Node, gaps: list[Gap]) -> list[Prompt]:
    if not isinstance(node.value, dict):
        return _read_source(node)
    if node["config"].value:
        raise node["config"].gap("a prompt with a `config` of its own is not carried over")
    source = next((key for key in ("raw", "file") if node[key].value), "id")
    gaps += node.list_unknown(("id", "label", "config", source))
    # `file` is no key of promptfoo's, but is written for one, and names a single prompt.
    prompts = _read_source(node[source], splits=source != "file")
    for prompt in prompts:
        prompt.names = [str(node[key].value) for key in ("label", "id") if node[key].value]
        if source != "id" and node["id"].value:
            prompt.label = str(node["id"].value)
        elif node["label"].value:
            prompt.label = str(node["label"].value)
    return prompts


def _read_source(node: Node, *, splits: bool = True) -> list[Prompt]:
    if isinstance(node.value, list):
        return [_read_data(node, None)]
    if re.match(r"(langfuse|portkey|helicone)://|exec:", node.text):
        raise node.gap("this prompt comes from a service or a program")
    if named := _FUNCTION.fullmatch(node.text):
        path = node.folder / named[1]
        if not os.path.isfile(path) or not is_in_project(path, node.folder):  # noqa: PTH113
            raise node.gap(f"there is no file `{shorten(named[1])}` in this project")
        script = name_function(make_relative(path, node.folder), named[2])
        return [Prompt(node, named[2] or path.stem, [], script=script)]
    if not node.names_file and not _PATH.fullmatch(node.text):
        return [_read_text(node, None)]
    prompts = []
    for path in node.find_files():
        prompts += _read_file(node, path, splits)
    return prompts


def _read_file(node: Node, path: Path, splits: bool) -> list[Prompt]:
    text = node.read(path)
    if path.suffix == ".csv":
        raise node.gap("prompts in a CSV file are not carried over")
    if path.suffix == ".json" and _DUMPED.search(text):
        return [_read_text(node.holding(text), path.stem)]
    if path.suffix in DATA_SUFFIXES:
        return [_read_data(node.open(path), path.stem)]
    pieces = [text]
    if path.suffix == ".txt" and splits:
        pieces = _SEPARATOR.split(text)
    elif path.suffix == ".jsonl":
        pieces = text.split("\n")
    prompts = [_read_text(node.holding(piece.strip()), path.stem) for piece in pieces if piece.strip()]
    if not prompts:
        raise node.gap(f"`{path.name}` holds no prompt")
    if prompts[0].messages == [("user", text.strip())]:
        prompts[0].file = path
    return prompts


def _read_text(node: Node, label: str | None) -> Prompt:
    """Reads a text, which promptfoo's providers take for messages if it spells a list of them."""
    if not node.text.strip():
        raise node.gap("the prompt is empty")
    if not re.match(r'\s*(- role:|\[\s*\{\s*"(role|content)")', node.text):
        return Prompt(node, label, [("user", node.text)])
    suffix = ".yaml" if node.text.lstrip().startswith("-") else ".json"
    text = _DUMPED.sub(r'\1"{{\2}}"', node.text)
    return _read_data(node.holding(text).parse_text(suffix), label)


def _read_data(node: Node, label: str | None) -> Prompt:
    if isinstance(node.value, str):
        return _read_text(node, label)
    if not isinstance(node.value, list):
        return Prompt(node, label, [("user", dump(node.value))])
    messages = []
    for message in node.entries():
        if unknown := message.list_unknown(("role", "content")):
            raise unknown[0]
        parts = [_read_part(part) for part in message["content"].load().entries()]
        messages.append((message["role"].text.replace("developer", "system"), "\n".join(parts)))
    if [role for role, _ in messages if role != "system"][-1:] != ["user"]:
        raise node.gap("these messages do not end with the user's")
    return Prompt(node, label, messages)


def _read_part(node: Node) -> str:
    """Returns a part's text. An image stands as the variable that holds its file."""
    if isinstance(node.value, str):
        return node.value
    if node["text"].value is not None:
        return node["text"].text
    variables: list[str] = VARIABLE.findall(str(node.value))
    if len(variables) != 1:
        raise node.gap("this part of a message is neither text nor a variable's file")
    return "{{" + variables[0] + "}}"


def move_logic(prompts: list[Prompt], gaps: list[Gap]) -> dict[str, Node]:
    """Puts a variable in place of each text that has logic. Returns those texts."""
    moved: dict[str, Node] = {}

    def simplify(node: Node, text: str) -> str:
        if not has_syntax(VARIABLE.sub("", text)):
            # Single braces are text to promptfoo, and a variable to digline.
            return _SINGLE_BRACES.sub(r"{% raw %}\g<0>{% endraw %}", text)
        name = f"_prompt_{len(moved) + 1}"
        moved[name] = node.holding(text)
        gaps.append(node.gap(f"this prompt has logic, so each case holds it filled in, as `{name}`"))
        return "{{" + name + "}}"

    for prompt in prompts:
        prompt.rewrite(partial(simplify, prompt.node))
    return moved


def add_affixes(prompts: list[Prompt]) -> None:
    """Makes room for a test's `prefix` and `suffix`."""
    for prompt in prompts:
        if prompt.is_text:
            prompt.rewrite(lambda text: "{{_prefix}}" + text + "{{_suffix}}")


def fill_prompts(
    prompts: list[Prompt],
    moved: dict[str, Node],
    case: ImportedCase,
    options: dict[str, Node],
    gaps: list[Gap],
) -> None:
    """Gives a case every variable that the prompts read."""
    given = dict(case.vars)
    has_media = bool(case.files.keys() - given.keys())
    for name, node in moved.items():
        if has_media or "_conversation" in node.text:
            raise node.gap("this prompt's logic needs a file or earlier answers")
        case.vars[name] = render(node, given, is_prompt=True)
    for prompt in prompts:
        if prompt.script and has_media:
            raise prompt.node.gap("a prompt's function is given no image or PDF")
        for key in options.keys() & {"prefix", "suffix"}:
            if not prompt.is_text:
                raise options[key].gap(f"only a prompt that is a text takes a `{key}`")
            case.vars[f"_{key}"] = render(options[key], given)
        for name in prompt.variables:
            if name == "_conversation":
                raise prompt.node.gap("`_conversation` needs the answers of earlier tests")
            if name not in (*case.vars, *case.files, "_prefix", "_suffix"):
                gaps.append(case.node.gap(f"the test has no `{name}`, so it is empty, as in promptfoo"))
            if case.vars.get(name) is None and name not in case.files:
                case.vars[name] = ""
