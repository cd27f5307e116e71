"""Records what six varied suites print and report: `python -m tests.release.record`.

Run it after a change to the output that you meant, and read the diff of `recorded/`.
"""

import re
import shutil
import tempfile
from pathlib import Path

from tests.release.freeze import run_module, run_pytest

FROZEN = Path(__file__).parent / "data" / "f45df8d"
RECORDED = Path(__file__).parent / "recorded"
SUITES = ("every-check", "false-alarms", "http", "paired", "structured", "traced")

# What differs from one run to the next.
_VARYING = {
    r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{6}-00-00": "<time>",
    r" in \d+\.\d+s( \(.*\))?$": " in <seconds>",
    r"127\.0\.0\.1:\d+": "<host>",
}


def gather_output(suite, folder, *options):
    """Runs a copy of the frozen suite in `folder`, and returns each output by its file's name."""
    shutil.copytree(FROZEN / suite, folder, dirs_exist_ok=True)
    (folder / "stored").rename(folder / ".digline")
    run_keys = sorted(path.stem for path in folder.glob(".digline/*/runs/*/*/*.jsonl"))
    outputs = {"diff.txt": run_module(folder, ["digline", "diff", *run_keys], {})}

    reports = ["--digline-report=report.md", "--digline-report=report.json"]
    outputs["terminal.txt"] = run_pytest(folder, "worse", *reports, *options)
    for name in ("report.md", "report.json"):
        outputs[name] = (folder / name).read_text(encoding="utf-8")
    return {name: _mask_what_varies(text) for name, text in outputs.items()}


def _mask_what_varies(text):
    for pattern, mask in _VARYING.items():
        text = re.sub(pattern, mask, text, flags=re.MULTILINE)
    return text


def record():
    for suite in SUITES:
        (RECORDED / suite).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            for name, text in gather_output(suite, Path(folder)).items():
                (RECORDED / suite / name).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    record()
