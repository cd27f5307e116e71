import importlib
import sys

import pytest

from digline.load.imports import allow_sibling_imports
from digline.load.loader import load_suite
from tests.support.suite_files import PYTHON, refusal_of

EAGER = "import ferry_app\n" + PYTHON.replace('"pier 4"', "ferry_app.NAME")
LAZY = PYTHON.replace('return "pier 4"', "import ferry_app\n    return ferry_app.NAME")


def suite_in(project, folder, source):
    project.write(f"{folder}/ferry_app.py", f"NAME = {folder!r}\n")
    return load_suite(project.write(f"{folder}/suite.py", source))


def answer(loaded):
    with allow_sibling_imports(loaded.path):
        return loaded.target(None)


@pytest.mark.parametrize("source", [EAGER, LAZY], ids=["eager", "lazy"])
def test_two_folders_never_mix_their_modules(project, source):
    north, south = suite_in(project, "north", source), suite_in(project, "south", source)
    assert [answer(each) for each in (north, south, north)] == ["north", "south", "north"]


def test_nothing_is_left_for_ordinary_tests_to_import(project):
    path_before = list(sys.path)
    answer(suite_in(project, "north", EAGER))
    assert sys.path == path_before
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("ferry_app")


def test_the_module_of_the_import_is_the_module_of_the_run(project):
    loaded = suite_in(project, "north", EAGER)
    active = allow_sibling_imports(loaded.path)
    for _ in range(2):
        with active:
            with active:
                assert importlib.import_module("ferry_app") is loaded.module.ferry_app
            assert sys.modules["ferry_app"] is loaded.module.ferry_app
        assert "ferry_app" not in sys.modules


def test_nested_folders_each_get_their_own(project):
    north, south = suite_in(project, "north", LAZY), suite_in(project, "south", LAZY)
    with allow_sibling_imports(north.path):
        assert [north.target(None), answer(south), north.target(None)] == ["north", "south", "north"]
    assert "ferry_app" not in sys.modules


def test_a_module_that_conftest_imported_is_shared_with_its_folder_only(project, monkeypatch):
    project.write("north/ferry_app.py", "NAME = 'north'\n")
    monkeypatch.syspath_prepend(project.folder / "north")
    app = importlib.import_module("ferry_app")
    north, south = suite_in(project, "north", EAGER), suite_in(project, "south", EAGER)
    monkeypatch.setattr(app, "NAME", "patched")
    assert (answer(north), answer(south)) == ("patched", "south")
    assert sys.modules["ferry_app"] is app


@pytest.mark.parametrize("regular", [True, False], ids=["package", "namespace package"])
def test_packages_beside_two_suites_never_mix(project, regular):
    source = "from ferry_lib import names\n" + PYTHON.replace('"pier 4"', "names.NAME")
    answers = []
    for folder in ("north", "south"):
        project.write(f"{folder}/ferry_lib/names.py", f"NAME = {folder!r}\n")
        if regular:
            project.write(f"{folder}/ferry_lib/__init__.py", "")
        answers.append(answer(load_suite(project.write(f"{folder}/suite.py", source))))
    assert answers == ["north", "south"]


def test_a_file_named_like_a_standard_module_or_a_data_folder_hides_nothing(project):
    project.write("json.py", "raise SystemExit\n")
    project.write("pluggy/notes.txt", "")
    before = sys.modules["json"], sys.modules["pluggy"]
    with allow_sibling_imports(project.folder / "suite.py"):
        assert (sys.modules["json"], sys.modules["pluggy"]) == before


def test_relative_imports_work_in_a_package(project):
    answers = []
    for folder in ("north", "south"):
        project.write(f"{folder}/ferry_evals/__init__.py", "")
        project.write(f"{folder}/ferry_evals/ferry_app.py", f"NAME = {folder!r}\n")
        source = LAZY.replace("import ferry_app", "from . import ferry_app")
        answers.append(answer(load_suite(project.write(f"{folder}/ferry_evals/suite.py", source))))
    assert answers == ["north", "south"]
    assert "ferry_evals" not in sys.modules


def test_a_relative_import_outside_a_package_says_what_to_do(project):
    assert "add an `__init__.py`" in refusal_of(project.write("suite.py", "from . import app\n" + PYTHON))
