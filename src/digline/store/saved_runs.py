"""The folder of `--digline-save-run`, in which runs travel from CI to another checkout.

A run lies at `FOLDER/<the suite's folder>/<tenant>/<name>/<environment>/<key>.jsonl`. No part of that path is
hidden, since tools that upload a folder may leave hidden files out.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath

from digline._util.files import find_project_root, format_path, make_relative
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.store.paths import StorePaths

_RUN_FILES = "????-??-??T*.jsonl"
_NAMED_LEVELS = 3  # The tenant, the name and the environment.


def locate_saved_runs(folder: Path, suite_file: str, paths: StorePaths) -> Path:
    """Returns where a suite's runs go. `suite_file` is its path from the root directory."""
    above = PurePath(suite_file).parent
    inside = (part.lstrip(".") for part in above.parts if part != above.anchor)
    return folder.joinpath(*inside, paths.tenant, paths.name, paths.environment)


def check_can_save(place: Path) -> None:
    """Raises `Refusal` if a run could not be saved there, so that no call is paid for in vain."""
    with _writing_to(place):
        tempfile.TemporaryFile(dir=place).close()


def save_run(run_file: Path, place: Path) -> None:
    """Copies a run file into `place`. Raises `Refusal`."""
    with _writing_to(place):
        # Under another name until it is whole, so that a full disk leaves nothing that passes for a run.
        draft = place / f"{run_file.stem}.draft"
        shutil.copy(run_file, draft)
        draft.replace(place / run_file.name)


@contextlib.contextmanager
def _writing_to(place: Path) -> Iterator[None]:
    """Makes the folder, which git ignores. Raises `Refusal` for any error in writing there."""
    try:
        place.mkdir(parents=True, exist_ok=True)
        (place / ".gitignore").write_text("# Written by digline. Runs hold answers.\n*\n")
        yield
    except OSError as error:
        raise Refusal(
            f"--digline-save-run: {format_path(place)} cannot be written: {error.strerror or error}. "
            "Choose another folder."
        ) from None


def name_folder(folder: Path, root: Path) -> str:
    """Returns a suite's folder from the top of its project. `root` is pytest's root directory."""
    return make_relative(folder.resolve(), _find_top(folder.resolve(), root.resolve(), Path.cwd()))


def _find_top(folder: Path, *starts: Path) -> Path:
    """Returns the git work tree that holds a folder, or else the outermost of `starts` that does."""
    top = find_project_root(folder)
    if (top / ".git").exists():
        return top
    return next((parent for parent in reversed(folder.parents) if parent in starts), folder)


def is_twins_run(stored_folder: str | None, folder: Path, suite_file: str) -> bool:
    """Tells whether a run with a suite's names was made in another folder than that suite's."""
    if stored_folder is None:
        return False  # An older digline stored it.
    folder = folder.resolve()
    stored = PurePath(stored_folder).parts
    top = _find_top(folder, Path.cwd())
    if (top / stored_folder / suite_file).is_file():
        return top / stored_folder != folder
    # Only one of the two checkouts may have `.git`, so the paths need not start at the same place.
    return folder.parts[len(folder.parts) - len(stored) :] != stored


def find_saved_run(folder: Path, paths: StorePaths) -> Path:
    """Returns the newest run of this suite and environment, at any depth in a folder. Raises `Refusal`."""
    wanted = f"{paths.tenant}/{paths.name}/{paths.environment}"
    by_suite: dict[str, list[Path]] = {}
    for file in folder.resolve().rglob(_RUN_FILES):
        by_suite.setdefault("/".join(file.parent.parts[-_NAMED_LEVELS:]), []).append(file)
    if wanted in by_suite:
        return max(by_suite[wanted], key=lambda file: _rank(file, paths.folder))
    fix = "Give the folder that --digline-save-run wrote."
    if by_suite:
        listed = join_names(sorted(by_suite), 5)
        fix = f"It has {listed}. Choose one of those suites and environments, or name a file."
    raise Refusal(f"{format_path(folder)} holds no run of `{wanted}`. {fix}")


def _rank(file: Path, suite_folder: Path) -> tuple[int, int, str]:
    """Orders the runs of suites that have the same names but lie in different folders.

    The best is the one whose folder ends most like the suite's, then the shallowest, then the newest.
    """
    above = file.parent.parts[:-_NAMED_LEVELS]
    for level, (saved, own) in enumerate(zip(reversed(above), reversed(suite_folder.parts), strict=False)):
        if saved != own.lstrip("."):
            return level, -len(above), file.name
    return len(above), -len(above), file.name
