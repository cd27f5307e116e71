"""git commands in the working directory, which the `repository` fixture prepares."""

import subprocess


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit(subject):
    git("add", "--all")
    git("commit", "-qm", subject)
