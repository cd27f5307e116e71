"""The rules that tie a suite's parts together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from digline.core.base import AssertionBase
from digline.core.errors import Problem

if TYPE_CHECKING:
    from digline.run.suite import Suite


def suite_problems(suite: Suite, misplaced: Sequence[AssertionBase]) -> Iterator[Problem]:
    for check in misplaced:
        yield Problem(f"`{check.name}` judges one case. Move it to `assertions`.", "run_assertions")
