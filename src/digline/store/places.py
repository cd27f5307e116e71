"""Where a suite's files lie, beside the suite file."""

from dataclasses import dataclass, replace
from pathlib import Path

from digline.gate.rules import Heading


@dataclass(frozen=True, slots=True)
class Places:
    folder: Path
    """The suite file's."""
    tenant: str
    name: str
    environment: str

    @classmethod
    def of(cls, folder: Path, heading: Heading) -> "Places":
        return cls(folder, heading.tenant, heading.name, heading.environment)

    def in_environment(self, environment: str) -> "Places":
        return replace(self, environment=environment)

    @property
    def root(self) -> Path:
        return self.folder / ".digline"

    @property
    def baseline(self) -> Path:
        return self.root / self.tenant / "baselines" / self.name / f"{self.environment}.json"

    @property
    def ignored(self) -> Path:
        """All that git must not see lies under here: runs, locks and half-written files."""
        return self.root / self.tenant / "runs"

    @property
    def runs(self) -> Path:
        return self.ignored / self.name / self.environment

    def make_runs_folder(self) -> Path:
        self.ignored.parent.mkdir(parents=True, exist_ok=True)
        for folder in (self.ignored, self.runs.parent, self.runs):
            folder.mkdir(mode=0o700, exist_ok=True)
        ignore = self.ignored / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("# Written by digline. Runs hold answers, and stay on this machine.\n*\n")
        return self.runs
