"""Writes a run as it happens, so that what was paid for outlives the process."""

import contextlib
import os
from dataclasses import replace
from typing import BinaryIO

from digline.run.answers import Answer, Reply, Stored
from digline.run.files import shown
from digline.run.plain import to_json
from digline.run.results import CaseResult, Evidence, numbers_only
from digline.store.places import Places
from digline.store.runs import End, Start, run_path


class Journal:
    """A disk that fails costs the record and never the run: `problem` then says why. Not thread-safe."""

    def __init__(self, places: Places, start: Start) -> None:
        self.problem: str | None = None
        self._path = run_path(places, start.key)
        self._with_text = start.outline.record_responses
        self._file: BinaryIO | None = None
        try:
            places.make_runs_folder()
            self._file = open(self._path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
        except OSError as error:
            self._give_up(error)
        self._write("start", start)

    def answer(self, answer: Answer) -> None:
        if self._with_text:
            self._write("answer", answer)

    def reply(self, reply: Reply) -> None:
        if self._with_text:
            self._write("reply", reply)

    def carry_over(self, stored: Stored) -> None:
        """A run holds all that it was judged on, so it outlives the runs that it borrowed from."""
        for answer in stored.answers:
            self.answer(answer)
        for reply in stored.replies:
            self.reply(reply)

    def result(self, result: CaseResult) -> None:
        self._write("result", result if self._with_text else _scores_only(result))

    def close(self, end: End) -> None:
        self._write("end", end)
        self._close()

    def _write(self, sort: str, value: object) -> None:
        if self._file is None:
            return
        try:
            self._file.write(f'{{"{sort}":{to_json(value)}}}\n'.encode())
            self._file.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.problem = f"{shown(self._path.parent)}: {error.strerror or error}"
        self._close()

    def _close(self) -> None:
        file, self._file = self._file, None
        with contextlib.suppress(OSError):
            if file:
                file.close()


def _scores_only(result: CaseResult) -> CaseResult:
    """Reasons, causes and textual metadata may all quote an answer."""
    measures = {
        key: replace(each, reason="", metadata=numbers_only(each.metadata))
        for key, each in result.measures.items()
    }
    return replace(result, measures=measures, evidence=Evidence(), causes=(), replayable=False)
