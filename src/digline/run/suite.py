"""A suite: the cases, the checks on them, and how they are sampled."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from digline.core.errors import refuse_any
from digline.core.fields import FilePath, Positive, PositiveCount, Text, Threshold, conform, only
from digline.core.values import Disclosure
from digline.run.case import Case, Check
from digline.run.coherence import suite_problems


def _is_folder_name(value: object) -> bool:
    return (
        isinstance(value, str)
        and 0 < len(value.encode(errors="replace")) <= 200
        and value == value.strip()
        and not value.startswith(".")
        and value.isprintable()
        and not any(character in value for character in '/\\:*?"<>|')
    )


FolderName = Annotated[
    str,
    only(
        'a name that can be a folder (none of / \\ : * ? " < > |, and no leading dot)',
        _is_folder_name,
        type="string",
        pattern=r'^[^./\\:*?"<>|][^/\\:*?"<>|]*$',
    ),
]


@dataclass(frozen=True, slots=True)
class Suite:
    tenant: FolderName
    environment: FolderName
    name: FolderName
    assertions: Sequence[Check]
    cases: Sequence[Case]
    disclosure: Disclosure = field(default_factory=Disclosure)
    samples: PositiveCount = 1
    min_agreement: Threshold | None = None
    run_assertions: Sequence[Check] = ()
    artifacts: Sequence[FilePath] = ()
    pinned: Sequence[FilePath] = ()
    record_responses: bool = True
    _: KW_ONLY
    concurrency: PositiveCount | None = None
    timeout: Positive = 300
    keep_answers: bool = False
    counted_only: Sequence[Text] = ()
    never_noise: Sequence[Text] = ()
    false_alarms: Threshold | None = None
    environments: Sequence[FolderName] = ()

    def __post_init__(self) -> None:
        conform(self)
        # Aggregates may be written among `assertions`; from here on each list holds one sort.
        written = [*self.assertions, *self.run_assertions]
        misplaced = [check for check in self.run_assertions if check.KIND != "aggregate"]
        object.__setattr__(self, "assertions", tuple(c for c in self.assertions if c.KIND != "aggregate"))
        object.__setattr__(self, "run_assertions", tuple(c for c in written if c.KIND == "aggregate"))
        refuse_any(suite_problems(self, misplaced), f"Suite `{self.name}`")
