"""Runs the `git` command in the repository that holds a folder."""

import os
import subprocess
from pathlib import Path

from digline.core.errors import Refusal


class Git:
    def __init__(self, folder: Path, purpose: str, without_repository: str) -> None:
        """`purpose` says what git is needed for, and `without_repository` what to do if there is none."""
        self._purpose = purpose
        self.top = folder  # Until git has said where the top is.
        done = self.run("rev-parse", "--show-toplevel", "--show-prefix", "--is-shallow-repository")
        if done.returncode:
            raise Refusal(
                f"{folder} is in no git repository that can be read ({_quote_error(done)}). "
                + without_repository
            )
        top, self.prefix, shallow = os.fsdecode(done.stdout).splitlines()
        self.top = Path(top)
        self.is_shallow = shallow == "true"

    def read(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Returns a command's output. Raises `Refusal` if it fails."""
        done = self.run(*arguments, stdin=stdin)
        if done.returncode:
            raise Refusal(f"`git {arguments[0]}` failed ({_quote_error(done)}). Check with `git fsck`.")
        return done.stdout

    def run(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = ["git", "--literal-pathspecs", *arguments]
        try:
            return subprocess.run(command, cwd=self.top, input=stdin, capture_output=True)
        except OSError as error:
            raise Refusal(
                f"{self._purpose} with `git`, which cannot be run: {error.strerror}. "
                "Install git, and put it on the PATH."
            ) from None


def _quote_error(done: subprocess.CompletedProcess[bytes]) -> str:
    return f"git says: {' '.join(done.stderr.decode(errors='replace').split())}"
