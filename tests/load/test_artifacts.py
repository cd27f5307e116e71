import os

import pytest

from digline.load.loader import load_suite
from tests.support.suite_files import CASES, CHECK, HTTP, PROVIDER, SETTINGS, refusal_of


def test_artifacts_hold_the_suites_and_the_targets_files(project):
    project.write("docs/fares.md", "Five euros.\r\n".encode("utf-16"))
    loaded = project.load(settings='artifacts = ["./docs/fares.md"]\npinned = ["prompt.md"]', target=PROVIDER)
    assert loaded.artifacts == {"docs/fares.md": "Five euros.\n", "prompt.md": "Answer this: {question}\n"}
    assert loaded.pinned == ("prompt.md",)


def test_pinned_must_name_an_artifact(project):
    message = project.refusal(settings='pinned = ["promt.md"]', target=PROVIDER)
    assert message.startswith("suite.toml:6: [suite]: `pinned` names `promt.md`")
    assert "Did you mean `prompt.md`?" in message


DECLARING = {
    "cases": lambda path: SETTINGS.replace("cases.json", path) + HTTP + CHECK,
    "artifact": lambda path: SETTINGS + f'artifacts = ["{path}"]\n' + HTTP + CHECK,
    "prompt": lambda path: SETTINGS + PROVIDER.replace("prompt.md", path) + CHECK,
    "system": lambda path: SETTINGS + PROVIDER + f'system_file = "{path}"\n' + CHECK,
}


@pytest.mark.parametrize("declare", DECLARING.values(), ids=DECLARING)
@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("../outside.json", "leads outside"),
        ("link.json", "leads outside"),
        (".git/x.json", "under `.git`"),
        ("docs/../.digline/x.json", "under `.digline`"),
        ("pipe.json", "not a file"),
        ("loop.json", "not a file"),
    ],
)
def test_a_declared_file_stays_inside_the_allowed_root(project, declare, path, words):
    project.toml()
    for name in ("../outside.json", ".git/x.json", ".digline/x.json", "docs/x.json"):
        project.write(name, CASES)
    (project.folder / "link.json").symlink_to("../outside.json")
    (project.folder / "loop.json").symlink_to("loop.json")
    os.mkfifo(project.folder / "pipe.json")
    assert words in refusal_of(project.write("suite.toml", declare(path)))


def test_the_allowed_root_is_the_git_work_tree_when_there_is_one(project):
    project.write("../common/tone.md", "Be brief.")
    path = project.toml(settings='artifacts = ["../common/tone.md"]')
    assert "leads outside" in refusal_of(path)
    project.write("../.git", "gitdir: elsewhere")
    assert load_suite(path).artifacts == {"../common/tone.md": "Be brief."}
