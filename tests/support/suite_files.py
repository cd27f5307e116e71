"""Writes small suites to a folder and loads them."""

import json
import textwrap

import pytest

from digline.core.errors import Refusal
from digline.load.loader import load_suite

SETTINGS = """\
[suite]
tenant = "harbour"
environment = "dev"
name = "ferries"
cases = "cases.json"
"""
HTTP = """\
[target]
type = "http"
url = "http://127.0.0.1:9/ask"
output_path = "reply"
body = { q = "case.vars.question" }
"""
PROVIDER = """\
[target]
type = "provider"
provider = "anthropic/claude-haiku-4-5"
prompt_file = "prompt.md"
max_tokens = 200
"""
CHECK = """\
[[assertions]]
type = "contains"
needle = "pier"
"""
CASES = [
    {"id": "first-boat", "vars": {"question": "When is the first boat?"}},
    {"id": "bicycles", "vars": {"question": "Can I bring a bicycle?"}},
]
PYTHON = """\
from digline.core import Contains
from digline.run import Case, Suite

suite = Suite("harbour", "dev", "ferries", [Contains("pier")], [Case("first-boat")])

def target(case):
    return "pier 4"
"""


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def toml(self, *, settings="", target=HTTP, checks=CHECK, cases=CASES, cases_file="cases.json"):
        """`settings` are added to `[suite]`."""
        self.write(cases_file, cases)
        self.write("prompt.md", "Answer this: {question}\n")
        parts = [SETTINGS.replace("cases.json", cases_file), settings, target, checks]
        return self.write(
            "suite.toml", "".join(textwrap.dedent(part).strip() + "\n" for part in parts if part)
        )

    def load(self, **parts):
        return load_suite(self.toml(**parts))

    def refusal(self, **parts):
        return refusal_of(self.toml(**parts))

    def cases(self, name, content, **parts):
        return self.load(cases_file=name, cases=content, **parts).suite.cases

    def cases_refusal(self, name, content, **parts):
        return self.refusal(cases_file=name, cases=content, **parts)


def refusal_of(path, environment=None):
    with pytest.raises(Refusal) as caught:
        load_suite(path, environment)
    return str(caught.value)
