"""A suite: the cases, the checks on them, and how they are sampled."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import filterfalse
from pathlib import Path, PurePath, PureWindowsPath
from types import ModuleType
from typing import Annotated, Any, Literal

from digline._util.files import is_reserved_name
from digline._util.reads import Lines, Names
from digline.checks.aggregates import PassK
from digline.core.digest import ADDED
from digline.core.errors import Problem, refuse_any
from digline.core.fields import (
    REQUIRED,
    Count,
    FieldType,
    FilePath,
    Mismatch,
    Positive,
    PositiveCount,
    Text,
    Threshold,
    constrain,
    set_fields,
    validate_fields,
)
from digline.core.judges import JudgePrompt
from digline.core.values import Disclosure
from digline.run.case import Case, Check
from digline.run.target import BuiltInTarget, Target
from digline.run.validation import suite_problems

CODE_DIGEST_PREFIX = "ast_"
"""Starts each digest of a check's code. A new way to compute them needs a new prefix."""
PARTIAL_CODE_SUFFIX = "_partial"
"""Ends a digest that leaves out code which the check shares with the application."""
DEFAULT_TIMEOUT = 300
DEFAULT_FALSE_ALARMS = 0.05
_SAMPLES_BY_DEFAULT = 3
_FOLDER_NAME = r'^[^./\\:*?"<>|][^/\\:*?"<>|]*$'


def _read_folder_name(value: object) -> str:
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= 200):
        raise Mismatch
    if value != value.strip() or not re.match(_FOLDER_NAME, value):
        raise Mismatch
    if is_reserved_name(value):
        raise Mismatch(f"`{value}`, which Windows allows no folder to be called (choose another name)")
    return value


FolderName = Annotated[
    str,
    FieldType(
        'a name that can be a folder (none of / \\ : * ? " < > |, and no leading dot)',
        _read_folder_name,
        {"type": "string", "pattern": _FOLDER_NAME},
    ),
]


def _is_glob(value: object) -> bool:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        return False
    return "\\" not in value and not PureWindowsPath(value).anchor


Glob = Annotated[
    str,
    constrain(
        'a glob from the suite\'s folder, with forward slashes, such as "../src/**/*.py"',
        _is_glob,
        type="string",
        pattern=r"^[^/\\][^\\]*$",
    ),
]


SuiteJudge = Annotated[
    str | Callable[[JudgePrompt], Any],
    constrain('"provider/model", or a judge', lambda value: isinstance(value, str) or callable(value)),
]
Port = Annotated[
    int,
    constrain(
        "a port from 1 to 65535",
        lambda value: type(value) is int and 1 <= value <= 65535,
        type="integer",
        minimum=1,
        maximum=65535,
    ),
]


Simulator = Annotated[
    str | Callable[[JudgePrompt], Any],
    constrain('"provider/model", or a function', lambda value: isinstance(value, str) or callable(value)),
]


class _Default(int):
    """A number that the user did not write. It stays one through `dataclasses.replace`."""


_DEFAULT_SAMPLES = _Default(1)


def get_plain_samples(false_alarms: object) -> int:
    """Returns what an unset `samples` is beside `min_agreement`, and what older versions always made it."""
    return 1 if false_alarms is None else 5


@dataclass(frozen=True, slots=True)
class Suite:
    tenant: FolderName
    environment: FolderName
    name: FolderName
    assertions: Sequence[Check] = ()
    cases: Sequence[Case] = REQUIRED
    disclosure: Disclosure = field(default_factory=Disclosure)
    samples: PositiveCount = _DEFAULT_SAMPLES
    min_agreement: Threshold | None = None
    run_assertions: Sequence[Check] = ()
    artifacts: Sequence[FilePath] = ()
    pinned: Sequence[FilePath] = ()
    record_responses: bool = True
    _: KW_ONLY
    judge: SuiteJudge | None = None
    """Serves every judged check that names none."""
    simulator: Simulator | None = field(default=None, metadata=ADDED)
    """Plays each case's `user`. Loading the suite puts a provider's judge in place of its name."""
    concurrency: Literal["auto"] | PositiveCount | None = None
    retries: Count | None = field(default=None, metadata=ADDED)
    """For each target and judge that sets none itself."""
    timeout: Positive = DEFAULT_TIMEOUT
    keep_answers: bool = False
    counted_only: Sequence[Text] = ()
    never_noise: Sequence[Text] = ()
    false_alarms: Threshold | None = None
    environments: Sequence[FolderName] = ()
    baseline_samples: PositiveCount | None = None
    parse: Literal["json"] | None = None
    trace: bool = False
    trace_port: Port | None = None
    depends_on: Sequence[Glob] = ()
    files: Sequence[Text] = ()
    """The variables that hold paths. Loading the suite puts a `File` in place of each."""

    def __post_init__(self) -> None:
        validate_fields(self)
        checks = (*self.assertions, *self.run_assertions)
        if self.samples_unset:
            needed = [check.k for check in checks if isinstance(check, PassK)]
            set_fields(self, samples=_Default(max([_SAMPLES_BY_DEFAULT, *needed])))
        elif isinstance(self.samples, _Default):
            set_fields(self, samples=_Default(get_plain_samples(self.false_alarms)))
        # Aggregates may be written among `assertions`; from here on each list holds one sort.
        misplaced = tuple(filterfalse(_is_aggregate, self.run_assertions))
        per_case = tuple(filterfalse(_is_aggregate, self.assertions))
        set_fields(self, assertions=per_case, run_assertions=tuple(filter(_is_aggregate, checks)))
        refuse_any(suite_problems(self, misplaced), f"Suite `{self.name}`")

    @property
    def samples_unset(self) -> bool:
        """Whether the suite leaves it to the gate how often a case is asked."""
        return isinstance(self.samples, _Default) and self.min_agreement is None

    @property
    def false_alarm_rate(self) -> float | None:
        """The share of unchanged runs that may be red. None if the suite chose the fixed rule."""
        if self.false_alarms is not None:
            return float(self.false_alarms)
        if self.samples_unset:
            return DEFAULT_FALSE_ALARMS
        return None


def _is_aggregate(check: Check) -> bool:
    return check.KIND == "aggregate"


@dataclass(frozen=True, slots=True)
class TargetCode:
    """The part of a suite file that its target is made of."""

    digest: str | None = None
    lines: frozenset[int] = frozenset()
    modules: frozenset[Path] = frozenset()
    """The user's files that those lines take names from."""


@dataclass(frozen=True, slots=True)
class WrittenCases:
    """How a cases file spells its cases, so that more can be added to it."""

    file: Path
    columns: Mapping[str, str] | None
    encoding: str | None
    variables: frozenset[str]
    list_path: tuple[str | int, ...]
    titles: Sequence[str]
    """The header, if it is a table."""
    separator: str
    example: Mapping[str, Any]
    """Its first record, before any mapping."""
    simulated: Mapping[str, Mapping[str, Any]]
    """By id, the data of each case that has a `user`, with its own checks still as tables."""


@dataclass(frozen=True, slots=True)
class LoadedSuite:
    """A suite as read from its file, with its target, for one environment."""

    path: Path
    suite: Suite
    target: Target
    environment: str
    """The one in use: `suite.environment`, or one of `suite.environments`."""
    artifacts: Mapping[str, str] = field(default_factory=dict)
    """The text, with LF line ends, of the suite's and the target's files, by path from the suite's folder."""
    pinned: tuple[str, ...] = ()
    """Keys of `artifacts`."""
    module: ModuleType | None = None
    """Of a Python suite."""
    cases_files: tuple[str, ...] = ()
    """Of a TOML suite, by path from its folder."""
    cases_globs: tuple[str, ...] = ()
    """What it wrote to name them."""
    check_lines: tuple[int, ...] = ()
    """The line in the file, from 1, of each of `suite.assertions` and then of `suite.run_assertions`."""
    case_lines: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For each case that the file itself declares: its line, and then that of each of its own checks."""
    cases_line: int = 1
    """The line that brings in the other cases."""
    root: Path | None = None
    """The git work tree that holds the file, if that was looked for."""
    warnings: tuple[Problem, ...] = ()
    """What looked wrong in its cases files."""
    code_digests: Mapping[int, str] = field(default_factory=dict)
    """A digest of the user's code behind each check that has any, and the simulator, by its `id`."""
    code_lines: Mapping[str, Lines] = field(default_factory=dict)
    """The lines that each of those digests covers."""
    code_names: Mapping[str, Names] = field(default_factory=dict)
    """The module-level names that each of them covers."""
    ignored: frozenset[str] = frozenset()
    """The keys of `artifacts` that git ignores, whose text must not be committed."""
    target_code: TargetCode = TargetCode()
    case_files: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The `CaseSpec.files` of each case that names any."""
    written: Mapping[Path, WrittenCases] = field(default_factory=dict)

    @property
    def has_known_target(self) -> bool:
        """False for a function or an HTTP target, whose code only `depends_on` can name."""
        return isinstance(self.target, BuiltInTarget) and self.target.is_self_contained

    def name_path(self, path: PurePath) -> str:
        """Returns a text for a path that is the same on every checkout.

        That is the path from the suite's folder, or only the file's name if it lies outside the project.
        """
        if not path.is_absolute():
            return path.as_posix()
        folder = self.path.parent
        normal = Path(os.path.normpath(path))
        if normal.is_relative_to(folder):
            return normal.relative_to(folder).as_posix()
        if not normal.resolve().is_relative_to(self.root or folder.resolve()):
            return path.name
        return PurePath(os.path.relpath(normal.resolve(), folder.resolve())).as_posix()
