"""Keeps the few numbers that `digline list` shows of a run in a small file beside it.

Reading a large run takes seconds. Its summary is written when it ends or, failing that, when it is first
listed. A summary is only a cache: it names the size and time of the run file that it was made from, and is
made again if that has changed, or if it cannot be read.
"""

import contextlib
from collections import Counter

from digline.run.records import Number, Record
from digline.store.codec import to_line, unpack
from digline.store.format import NEWEST_FORMAT
from digline.store.paths import StorePaths
from digline.store.runs import SUMMARY_SUFFIX, StoredRun, locate_run, read_run


class RunSummary(Record):
    version: str
    """Tells this state of the run file from any other."""
    kind: str
    is_whole: bool
    cases: int
    passed: int
    failed: int
    errors: int
    calls: int | None = None
    """None if the run did not end, as is the next."""
    usd: Number | None = None


def read_summary(paths: StorePaths, key: str) -> RunSummary:
    """Returns the summary of the run with this key. Raises `Refusal` if the run cannot be read."""
    version = _find_version(paths, key)  # Before reading, since the run may still be growing.
    with contextlib.suppress(OSError, ValueError, RecursionError):
        kept = unpack(locate_run(paths, key, SUMMARY_SUFFIX).read_text("utf-8"), RunSummary)
        if kept.version == version:
            return kept
    return _keep(paths, key, _summarize(read_run(paths, key), version))


def write_summary(paths: StorePaths, run: StoredRun) -> None:
    """Keeps the summary of a run whose file has just been closed."""
    _keep(paths, run.key, _summarize(run, _find_version(paths, run.key)))


def _find_version(paths: StorePaths, key: str) -> str:
    with contextlib.suppress(OSError):
        status = locate_run(paths, key).stat()
        # With the format, since a later digline may have summed up a run that this one cannot open.
        return f"{NEWEST_FORMAT}:{status.st_size}:{status.st_mtime_ns}"
    return ""


def _summarize(run: StoredRun, version: str) -> RunSummary:
    statuses: Counter[str] = Counter()
    for result in run.results.values():
        statuses.update(check.status for check in result.checks.values())
    total = run.end.spend.total if run.end else None
    return RunSummary(
        version,
        run.start.kind,
        is_whole=run.end is not None and not run.missing_cases,
        cases=len(run.results),
        passed=statuses["pass"],
        failed=statuses["fail"],
        errors=statuses["error"],
        calls=total.calls if total else None,
        usd=total.usd if total else None,
    )


def _keep(paths: StorePaths, key: str, summary: RunSummary) -> RunSummary:
    with contextlib.suppress(OSError):  # The folder may be read-only, and then listing is only slower.
        locate_run(paths, key, SUMMARY_SUFFIX).write_text(to_line(summary))
    return summary
