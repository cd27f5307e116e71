"""`digline history`."""

from argparse import Namespace

from digline._util.files import format_path, read_bytes, write_text
from digline.cli.common import ChosenSuite, print_json, print_text
from digline.core.errors import Refusal
from digline.history.entries import History, build_entries
from digline.history.git_log import GitLog
from digline.history.output import build_history_document, format_history, redact_history, render_history
from digline.history.rows import convert_rows, format_rows, trace_rows
from digline.report.next_step import format_suite_command
from digline.run.masking import Masker
from digline.store.baselines import compute_key, list_places


def history_verb(arguments: Namespace) -> int:
    output = arguments.output
    if output and arguments.row:
        raise Refusal("--output: the page is of the whole suite. Leave out --row, or give --json.")
    suite = ChosenSuite.of(arguments)
    places = list_places(suite.paths, suite.spec.info)
    promote = format_suite_command(suite.spec, format_path(suite.path), "--digline-promote")
    log = GitLog(suite.paths.folder, promote)
    entries = build_entries(log.read_versions(places))
    present_key = next((compute_key(read_bytes(path)) for path in places if path.exists()), None)
    is_uncommitted = present_key != entries[0].key
    history = History(suite.spec.info, log.credit_prompts(entries), log.is_shallow, is_uncommitted)
    if suite.redact:
        history = redact_history(history)

    document = build_history_document(history)
    lines = format_history(history)
    if arguments.row:
        masker = Masker.for_suite(suite.loaded.suite)
        rows = trace_rows(history, arguments.row, log.read_versions(places), masker)
        document["rows"] = convert_rows(rows)
        lines = list(format_rows(history, rows))
    if output:
        write_text(output, render_history(history))
        lines.append(format_path(output))
    if arguments.json:
        print_json(document)
    else:
        print_text("\n".join(lines))
    return 0
