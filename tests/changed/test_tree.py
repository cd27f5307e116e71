"""Files against a commit, in real repositories."""

import subprocess

import pytest

from digline.changed.tree import GitTree
from digline.core.errors import Refusal
from tests.support.git import commit, git

NEW = "is not in HEAD: it is new, ignored by git or in a submodule"
SETUP = """
    mkdir src lib other; echo 1 | tee src/a.py src/b.py 'src/é "x".py' lib/c.py lib/d.py other/e.md src/run.py
    chmod +x src/run.py; ln -s ../lib src/linked; echo '*.py text' > .gitattributes
"""


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo 2 | tee src/notes.md other/f.py; touch src/a.py", None),
        (r"printf '1\r\n' > src/a.py", None),
        ("echo 2 > src/a.py; git add src", "src/a.py differs from HEAD"),
        ("git update-index --assume-unchanged src/a.py; echo 2 > src/a.py", "src/a.py differs from HEAD"),
        ("""echo 2 > 'src/é "x".py'""", 'src/é "x".py differs from HEAD'),
        ("git mv src/a.py other", "src/a.py was deleted since HEAD"),
        ("chmod -x src/run.py", "src/run.py differs from HEAD"),
        ("rm src/a.py; mkdir src/a.py", "src/a.py differs from HEAD"),
        ("touch src/new.py", f"src/new.py {NEW}"),
        ("echo local.py >> .gitignore; touch src/local.py", f"src/local.py {NEW}"),
        ("git init -q src/sub; touch src/sub/x.py", f"src/sub/x.py {NEW}"),
        ("echo 2 > lib/c.py", "lib/c.py differs from HEAD"),
        ("rm lib/c.py", "lib/c.py was deleted since HEAD"),
        ("ln -sfn ../other src/linked", "src/linked differs from HEAD"),
        ("rm src/linked", "src/linked was deleted since HEAD"),
    ],
)
def test_what_counts_as_a_difference(repository, command, expected):
    subprocess.run(["bash", "-ec", SETUP], check=True, capture_output=True)
    commit("Start")
    subprocess.run(["bash", "-ec", command], check=True, capture_output=True)
    tree = GitTree(repository.path / "other", "HEAD")
    assert tree.find_difference(tree.expand_glob(repository.path / "other", "../src/**/*.py")) == expected


def test_git_vouches_for_no_submodule_and_no_file_outside(repository, tmp_path):
    (outside := tmp_path / "shared.py").touch()
    (repository.path / "link.py").symlink_to(outside)
    git("add", "--all")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git("commit", "-qm", "Start")
    tree = GitTree(repository.path, "HEAD")
    assert tree.find_difference([repository.path / "link.py"]) == f"{outside} lies outside the repository"
    assert tree.find_difference(tree.expand_glob(repository.path, "vendor/*.py")) == "vendor is a submodule"


@pytest.mark.parametrize("ref", ["nope", "", "--all", "-h", "HEAD..HEAD", "^HEAD", "HEAD^{tree}", "0" * 40])
def test_a_ref_must_name_one_commit(repository, ref):
    commit("Start")
    with pytest.raises(Refusal, match="git knows no commit"):
        GitTree(repository.path, ref)


def test_a_shallow_clone_is_named_as_the_cause(repository, tmp_path):
    commit("Start")
    git("commit", "--allow-empty", "-qm", "More")
    git("clone", "-q", "--depth=1", repository.path.as_uri(), str(tmp_path))
    with pytest.raises(Refusal, match="This clone is shallow, so fetch more history"):
        GitTree(tmp_path, "HEAD^")
