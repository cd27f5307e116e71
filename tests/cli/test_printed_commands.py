"""Every command that a report or the terminal shows is run by a shell, as it stands."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TARGET = "from shop import prices\nimport till\ntarget = look_up"
# What makes `shop` and `till` importable, where pytest is run, and what it is given.
LAYOUTS = {
    "in a subfolder": ("pytest.ini", "my evals", "suite.py"),
    "above pytest's root": ("my evals/pytest.ini", ".", "my evals"),
}


def shell(command, folder):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        ["sh", "-c", command], cwd=folder, env=environment, input="y\n", text=True, capture_output=True
    )


def harvest(text):
    return set(re.findall(r"(?:^ *|`|>)((?:digline \w+ --|pytest [^\s`<-])[^`<\n]*)", text, re.MULTILINE))


@pytest.mark.skipif(sys.platform == "win32", reason="It needs `sh`.")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_command_runs_where_pytest_ran(project, monkeypatch, layout):
    ini, start, argument = LAYOUTS[layout]
    (project.path / ".git").mkdir()
    (project.path / "pytest.ini").unlink()
    project.write(ini, f"[pytest]\npythonpath = {'../' * ini.count('/')}src\ndigline_report = kept.md")
    project.write("src/shop/prices.py", "")
    project.write("lib/till.py", "")
    project.write("my evals/conftest.py", f"import sys\nsys.path.append({str(project.path / 'lib')!r})")
    settings = 'environments=["prod"], keep_answers=True'
    project.suite(cases=["it's a::b", "c"], settings=settings, target=TARGET, file="my evals/suite.py")
    project.suite(name="other", file="my evals/suite_other.py")
    monkeypatch.chdir(project.path / start)
    arguments = [argument, "--digline-env=prod"]
    project.promote(*arguments)
    project.write("my evals/answers.json", """{"it's a::b": "no", "c": "ok, then"}""")
    ran = project.run(*arguments, "--digline-report=report.md", "--digline-report=report.html")
    markdown, page = Path("report.md").read_text("utf-8"), Path("report.html").read_text("utf-8")
    assert ("in `my evals/`" in markdown) == ("<code>my evals/</code>" in page) == (start != ".")

    found = [harvest(ran.text), harvest(markdown), set(map(html.unescape, harvest(page)))]
    assert all(any(command.startswith("digline review") for command in commands) for commands in found)
    commands = set().union(*found)
    assert any(command.startswith("digline explain") for command in commands)
    assert any(command.startswith("pytest") for command in commands)
    start_words, options = re.search(r'"start": ?("(?:[^"\\]|\\.)*"), ?"options": ?(.*)', page).groups()
    ticked = [option for _, option in json.JSONDecoder().raw_decode(options)[0]]
    commands.add(" ".join([json.loads(start_words), *ticked]))
    for refused in ("promote --run latest --replacing 0123", "compare --run unknown"):
        suite = shlex.quote(os.path.relpath(project.path / "my evals/suite.py"))
        (hint,) = harvest(shell(f"digline {refused} --suite {suite} --env prod", Path.cwd()).stderr)
        assert "--env prod" in hint
        commands.add(hint)
    store, saved = project.path / "my evals/.digline", project.path / ".saved"
    shutil.copytree(store, saved)
    baseline = store / "acme/baselines/desk/prod.json"
    before = baseline.read_bytes()
    kept = project.write(Path(ini).with_name("kept.md"), "the last report")
    for command in sorted(commands):
        done = shell(command, project.path / start)
        assert kept.read_text("utf-8") == "the last report" or command.startswith("pytest")
        verb = command.split()[1]
        assert done.returncode == (1 if verb == "compare" else 0), (command, done.stdout, done.stderr)
        assert (baseline.read_bytes() == before) == (verb in ("explain", "compare", "list")), command
        shutil.rmtree(store)
        shutil.copytree(saved, store)
