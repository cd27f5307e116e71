import subprocess
import sys

import pytest

from digline.load.detect import looks_like_suite
from tests.support.suite_files import CHECK, HTTP, PYTHON, SETTINGS

TOML = SETTINGS + HTTP + CHECK

SUITES = {
    "toml": ("suite.toml", TOML),
    "toml syntax error": ("suite.toml", TOML.replace('"harbour"', '"harbour')),
    "toml unclosed long string": ("suite.toml", TOML.replace('"harbour"', '"""harbour')),
    "toml misspelt table": ("suite.toml", TOML.replace("[suite]", "[siute]")),
    "toml two typos": ("suite.toml", TOML.replace("tenant", "tennant").replace("assertions", "asserts")),
    "toml without target": ("suite.toml", SETTINGS + CHECK),
    "toml barely begun": ("suite.toml", '[suite]\ntenant = "harbour"\n'),
    "toml dotted keys": ("suite.toml", 'suite.tenant = "harbour"\nsuite.cases = "a.csv"\n'),
    "toml inline table": ("suite.toml", 'suite = { tenant = "harbour" }\n'),
    "toml utf-16": ("suite.toml", TOML.encode("utf-16")),
    "toml bom and crlf": ("suite.toml", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
    "toml upper-case extension": ("SUITE.TOML", TOML),
    "python": ("suite.py", PYTHON),
    "python under any name": ("citations.py", PYTHON),
    "python syntax error": ("suite.py", PYTHON.replace("def target(case):", "def target(case")),
    "python syntax error in the import": ("suite.py", PYTHON.replace("from digline", "form digline")),
    "python with a nul": ("suite.py", PYTHON + "\0"),
    "python without target": ("suite.py", PYTHON.partition("def ")[0]),
    "python misspelt suite": ("suite.py", PYTHON.replace("suite =", "sweet =")),
    "python utf-16": ("suite.py", PYTHON.encode("utf-16")),
    "python upper-case extension": ("suite.PY", PYTHON),
    "python with a test of its own": ("suite.py", PYTHON + "def test_pier(): pass\n"),
    "python from a helper": ("suite.py", "from digline.run import Response\nfrom shared import suite\n"),
    "python from a factory": ("suite.py", "import digline, shared\nif shared:\n    suite = shared.make()\n"),
    "python naming digline in a comment": ("suite.py", "# For digline.\nfrom shared import suite, target\n"),
}
OTHERS = {
    "foreign toml": ("suite.toml", '[suite]\nname = "bench"\nenvironment = "ci"\n[target]\narch = "arm"\n'),
    "invalid foreign toml": ("suite.toml", "[suite\nname = "),
    "empty toml": ("suite.toml", ""),
    "pyproject": ("pyproject.toml", '[tool.pytest.ini_options]\ndigline_files = ["evals/*.toml"]\n'),
    "toml quoting a suite": ("docs.toml", f"example = '''\n{TOML}'''\n"),
    "binary": ("suite.toml", bytes(range(256))),
    "foreign python": ("suite_foo.py", "import sys\nsuite = target = 1\nsys.exit(3)\n"),
    "unittest suite": ("suite.py", "import unittest  # not digline\nsuite = unittest.TestSuite()\n"),
    "custom check": (
        "suite_checks.py",
        '"""For the suite."""\nfrom digline.core import AssertionBase\nclass Polite(AssertionBase): ...\n',
    ),
    "factory": ("suite_parts.py", "from digline.run import Suite\ndef make():\n    return Suite()\n"),
    "constant": ("suite_names.py", "import digline\nSUITE = 'ferries'\n"),
    "shared target": ("suite_app.py", "from digline.run import Suite\ndef target(case): ...\n"),
    "test that builds one": (
        "test_it.py",
        "from digline.run import Suite\ndef test_it():\n    suite = Suite()\n    target = 1\n",
    ),
    "test with one at the top": ("test_it.py", PYTHON + "def test_pier(): pass\n"),
    "test with a suite fixture": ("it.py", "import digline\ndef suite(): ...\ndef test_it(suite): ...\n"),
    "test that quotes one": ("test_it.py", f"import digline\nTEXT = '''\n{PYTHON}'''\n"),
    "broken test that quotes one": (
        "test_it.py",
        f"import digline\nTEXT = '''\n{PYTHON}'''\ndef test_it(:\n",
    ),
    "conftest": ("conftest.py", PYTHON),
    "another extension": ("suite.txt", TOML),
}


@pytest.mark.parametrize(("name", "content"), SUITES.values(), ids=SUITES)
def test_a_suite_is_recognised_even_when_broken(project, name, content):
    assert looks_like_suite(project.write(name, content))


@pytest.mark.parametrize(("name", "content"), OTHERS.values(), ids=OTHERS)
def test_other_files_are_left_alone(project, name, content):
    assert not looks_like_suite(project.write(name, content))


def test_a_folder_or_a_missing_file_is_no_suite(project):
    (project.folder / "suite.py").mkdir()
    assert not looks_like_suite(project.folder / "suite.py")
    assert not looks_like_suite(project.folder / "suite.toml")


def test_a_foreign_file_raises_no_warning(project, recwarn):
    looks_like_suite(project.write("suite_foo.py", "digline_suite = '\\d'\n"))
    assert not recwarn


def test_recognising_imports_nothing_else_of_ours():
    code = "import sys, digline.load.detect; print(sorted(m for m in sys.modules if 'digline' in m))"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == "['digline', 'digline.load', 'digline.load.detect']"
