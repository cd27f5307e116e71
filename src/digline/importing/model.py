"""What a promptfoo configuration says, in digline's terms. Both forms of a suite are written from this."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from digline.importing.document import Gap, Node

Table = dict[str, Any]
"""A check or a target as it is written in TOML: its `type` and its parameters."""

SCRIPTS = {"javascript": "JavaScript", "python": "Python"}
"""The types of check that TOML lacks, each with its class in `promptfoo_scripts.py`."""


@dataclass(eq=False)
class ImportedCase:
    """One test, with one value for each variable that expands."""

    node: Node
    id: str
    gaps: list[Gap]
    """Any of these suspends the case."""
    vars: dict[str, Any] = field(default_factory=dict)
    """As a template gets them. An image or a PDF is not among them."""
    files: dict[str, Path] = field(default_factory=dict)
    """The file of each variable that is one, unchanged."""
    checks: list[Table] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """Further fields of a cases file, such as `context` and `metadata`."""


@dataclass(frozen=True)
class Environment:
    """One provider with one prompt."""

    target: Table
    """Whole: it inherits nothing from another environment."""
    script: Table | None
    """The function that builds the prompt. With one, the target has no prompt."""
    provider: Table
    """What that function is told of the provider."""


@dataclass
class Configuration:
    root: Node
    environments: dict[str, Environment] = field(default_factory=dict)
    """By name. The first is the suite's own."""
    settings: Table = field(default_factory=dict)
    """The suite's keys, other than its cases and checks."""
    checks: list[Table] = field(default_factory=list)
    """Those that every case has."""
    cases: list[ImportedCase] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    """What was left out and suspends no case, such as a provider or a setting."""
    default_judge: str | None = None
    """Chosen at the first judged assertion that names no grader."""

    @property
    def has_code(self) -> bool:
        checks = self.checks + [check for case in self.cases for check in case.checks]
        return any(map(is_script, checks)) or any(place.script for place in self.environments.values())


def is_script(check: Table) -> bool:
    return check["type"] in SCRIPTS


def name_function(file: str, function: str | None) -> Table:
    """Returns the script that is a function of a file. Without a name, it is the file's usual one."""
    script = {"type": "python" if file.endswith(".py") else "javascript", "file": file}
    if function:
        script["function"] = function
    return script
