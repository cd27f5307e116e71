"""Records what the installed digline writes and exports: `python -m tests.release.freeze FOLDER`.

To freeze a release, copy the suites of an older folder of `data/` to a new one and run this on it. Each
suite is promoted with a good application and run with a worse one. Never run it on an earlier release.
"""

import importlib
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.models import ModelServer
from tests.support.server import Reply, Server

PUBLIC_MODULES = ("core", "run", "targets", "providers")
VENDORS = {"anthropic": "Anthropic", "openai": "OpenAI", "bedrock": "Bedrock"}


def exports():
    """Each public object, by dotted name."""
    names = {f"digline.{each}": importlib.import_module(f"digline.{each}").__all__ for each in PUBLIC_MODULES}
    names["digline"] = importlib.import_module("digline").__all__
    for module, vendor in VENDORS.items():
        classes = [vendor + kind for kind in ("Target", "Judge", "ClaimJudge")]
        names[f"digline.providers.{module}"] = [*classes, f"{module.upper()}_PRICING"]
    return {
        f"{module}.{name}": getattr(importlib.import_module(module), name)
        for module, found in names.items()
        for name in found
    }


def signature(function):
    """Each parameter as `name kind [default]`."""

    def default(value):
        if isinstance(value, frozenset):
            return repr(sorted(value))
        is_plain = value is None or isinstance(value, str | int | float) or value == ()
        return repr(value) if is_plain else "..."

    return [
        f"{each.name} {each.kind.name.lower()}"
        + ("" if each.default is each.empty else f" {default(each.default)}")
        for each in inspect.signature(function).parameters.values()
    ]


def describe(value):
    if inspect.isclass(value) or inspect.isfunction(value):
        return {"parameters": signature(value)}
    return {"members": sorted(value)} if isinstance(value, frozenset) else {}


def _model(asked, worse):
    if '"supported"' in asked.prompt:
        return '{"reason": "Both hold.", "supported": 2, "total": 2}'
    if asked.protocol == "chat":
        return json.dumps({"reason": "Read.", "score": 0.2 if "Go away" in asked.prompt else 0.9})
    return "Go away." if worse and "Bø" in asked.prompt else "Welcome."


def _application(request, worse):
    question = request.json["question"]
    if worse and question == "Crash":
        return Reply({"error": "crashed"}, status=500)
    reply = {"answer": "Hello", "cost": 0.001, "config": {"model": "one"}, "tools": ["greet"]}
    return reply if worse and question == "Bø" else {**reply, "ms": 40}


def run_pytest(folder, quality, *arguments):
    """Runs the folder's suite against a `good` or a `worse` application, and returns what was printed."""
    worse = quality == "worse"
    with (
        ModelServer(lambda asked: _model(asked, worse)) as models,
        Server(lambda request: _application(request, worse)) as application,
    ):
        variables = {**models.environment, "APP": quality, "DIGLINE_APP_URL": application.url}
        command = ["pytest", "-q", "--noconftest", "-c", os.devnull, "--rootdir=.", "-p", "no:cacheprovider"]
        return run_module(folder, [*command, *arguments], variables)


def run_module(folder, command, variables):
    """Runs `python -m` in surroundings that are the same on every machine, and returns what was printed."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "SYSTEMROOT") if name in os.environ}
    fixed = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "digline.plugin",
        "PYTHONUTF8": "1",
        "COLUMNS": "200",
    }
    ended = subprocess.run(
        [sys.executable, "-B", "-m", *command],
        cwd=folder,
        env={**kept, **fixed, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=False,
    )
    return ended.stdout


def freeze(release):
    for folder in sorted(path.parent for path in release.glob("*/suite.*")):
        print(run_pytest(folder, "good", "--digline-promote"))
        print(run_pytest(folder, "worse", "--tb=no", "--digline-report=report.json"))
        for leftover in [*folder.rglob(".gitignore"), *folder.rglob("*.lock")]:
            leftover.unlink()
        (folder / ".digline").rename(folder / "stored")
    print(run_pytest(release / "snapshot", "good", "-p", "syrupy", "--snapshot-update"))
    lines = [
        f"{json.dumps(name)}: {json.dumps(describe(value))}" for name, value in sorted(exports().items())
    ]
    (release / "exports.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
