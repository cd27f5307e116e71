"""The `history` verb: what the baseline's git log says of scores, cost, prompts and models."""

from argparse import Namespace

from digline._util.files import format_path, read_bytes, write_text
from digline.cli.common import ChosenSuite, print_json, print_text
from digline.core.errors import Refusal
from digline.history.entries import History, build_entries
from digline.history.git_log import GitLog
from digline.history.output import build_history_document, format_history, redact_history
from digline.store.baselines import compute_key, list_places


def history_verb(arguments: Namespace) -> int:
    output = arguments.output
    if output and output.suffix.lower() != ".html":
        raise Refusal(f"--output: `{output.name}` must end in .html. For JSON, give --json.")
    suite = ChosenSuite.of(arguments)
    history = redact_history(_read_history(suite)) if suite.redact else _read_history(suite)
    if output:
        from digline.history.page import render_history  # Jinja2 is slow to import.

        write_text(output, render_history(history))
    if arguments.json:
        print_json(build_history_document(history))
    else:
        print_text("\n".join([*format_history(history), *([format_path(output)] if output else [])]))
    return 0


def _read_history(suite: ChosenSuite) -> History:
    places = list_places(suite.paths, suite.spec.info)
    log = GitLog(suite.paths.folder)
    entries = build_entries(log.read_versions(places))
    present = next((compute_key(read_bytes(each)) for each in places if each.exists()), None)
    return History(suite.spec.info, entries, log.is_shallow, present != entries[0].key)
