import pytest

from digline._util.globs import covers, expand_glob
from digline.core.errors import Refusal
from tests.support.gating import suite_of

FILES = ["evals/a.py", "src/a.py", "src/.b", "src/[id].py", "src/deep/c.py", "src/__pycache__/a.pyc"]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.py", "a.py"),
        ("../src", ".b [id].py a.py c.py"),
        ("../src/**/*.py", "[id].py a.py c.py"),
        ("./../s?c/[ab].py", "a.py"),
        ("../src/[id].py", "[id].py"),
        ("../src/*.js", ""),
    ],
)
def test_what_a_glob_matches(tmp_path, glob, expected):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "src" / "circle").symlink_to(".")
    found = {path.name for path in expand_glob(tmp_path / "evals", glob) if path.is_file()}
    assert sorted(found) == expected.split()


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("src", "src/a.py"),
        ("src/**", "src/**/*.py"),
        ("src/**/*.py", "./src/*.py"),
        ("src/*.py", "src/test_*.py"),
        ("src/*", "src/[ab].py"),
        ("src/*.py", "src/?.py"),
        ("src/[ab].py", "src/a.py"),
        ("..", "app.py"),
        ("../../**", "../src"),
    ],
)
def test_a_wider_glob_covers_a_narrower_one_and_not_the_reverse(wide, narrow):
    assert (covers(wide, narrow), covers(narrow, wide)) == (True, False)


@pytest.mark.parametrize(("one", "other"), [("**", "../src"), ("../src", "src"), ("*", ".digline/x")])
def test_unrelated_globs_do_not_cover_each_other(one, other):
    assert not covers(one, other) and not covers(other, one)


@pytest.mark.parametrize("globs", ["src", [""], ["/src"], ["C:/src"], ["src\\a.py"], ["a\0"], [1]])
def test_globs_that_would_not_travel_are_refused(globs):
    with pytest.raises(Refusal, match="`depends_on`"):
        suite_of("a", depends_on=globs)
