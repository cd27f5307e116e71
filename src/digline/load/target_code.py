"""Tells the target's part of a Python suite file from the rest, so that an edit to a check keeps answers."""

from digline.core.digest import digest
from digline.load.project_code import Code, ProjectCode
from digline.load.scopes import list_positional
from digline.run.suite import TargetCode
from digline.run.target import BuiltInTarget, Target, fixture_names


def find_target_code(project: ProjectCode, target: Target) -> TargetCode:
    """Follows `target` and its fixtures by name, up to the file's edge. Its folder must be importable."""
    file = project.suite_file
    statements = set()
    reached = {"suite"}  # A target may look at `suite`, but is not made of its checks.
    names = list(project.resolve_in_suite(["target", *fixture_names(target)]))
    for name in names:
        if name.file is file and name.text not in reached:
            reached.add(name.text)
            for statement in file.statements[name.text]:
                statements.add(statement)
                names += project.find_reads(Code(file, statement))
                if getattr(statement, "decorator_list", None):  # A fixture takes others by their names.
                    names += project.resolve_in_suite(list_positional(statement))

    imported = {name for name in names if name.file is not file}
    lines: set[int] = set()
    syntax = []
    for statement in sorted(statements, key=lambda statement: statement.lineno):
        lines.update(range(statement.lineno, (statement.end_lineno or statement.lineno) + 1))
        syntax.append(project.dump(Code(file, statement)))
    code_digest = None
    if not isinstance(target, BuiltInTarget):  # One of those says itself which settings shape an answer.
        code_digest = digest([syntax, sorted([name.file.path.name, name.text] for name in imported)])
    return TargetCode(code_digest, frozenset(lines), frozenset(name.file.path for name in imported))
