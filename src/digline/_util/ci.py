"""Tells whether this is CI, as pytest does. Projects with no suite import this too."""

import os

CI_VARIABLES = ("CI", "BUILD_NUMBER")


def find_ci_variable() -> str | None:
    """Returns the environment variable that says so. As since pytest 9, an empty one does not."""
    for name in CI_VARIABLES:
        if os.environ.get(name):
            return name
    return None
