"""The verb `import`."""

import argparse

from digline._util.files import format_path, join_command
from digline._util.secrets import scrub
from digline.cli.common import print_text
from digline.core.wording import pluralize
from digline.report.text import make_printable


def import_verb(arguments: argparse.Namespace) -> int:
    # Imported here so that the other verbs do not pay for every provider.
    from digline.importing.promptfoo import read_configuration
    from digline.importing.writing import write_suite

    config = read_configuration(arguments.configuration)
    paths = write_suite(config)
    names = list(config.environments)
    counts = f"{pluralize(len(config.cases), 'case')} in {pluralize(len(names), 'environment')}"
    lines = [f"Wrote {', '.join(map(format_path, paths))}: {counts}."]
    if suspended := [case for case in config.cases if case.gaps]:
        lines += ["", f"Not carried over, which suspends {pluralize(len(suspended), 'case')}:"]
        lines += [f"  {gap}." for gap in sorted({gap for case in suspended for gap in case.gaps})]
    if config.gaps:
        lines += ["", "Left out, or different here:", *(f"  {gap}." for gap in sorted(set(config.gaps)))]
    run = join_command(["pytest", format_path(paths[0])])
    lines += ["", "Next:", f"  Run it:             {run}"]
    if len(names) > 1:
        lines.append(f"  Compare them:       {run} --digline-compare={','.join(names)}")
    lines.append(f"  Record a baseline:  {run} --digline-promote")
    print_text("\n".join(make_printable(scrub(line)) for line in lines))
    return 0
