"""Finds the check that `--check` names, among those of the suite and of its cases."""

from digline.checks.wrappers import unwrap
from digline.core.errors import Refusal
from digline.core.wording import join_names, suggest
from digline.gate.spec import CheckSpec, GateConfig


def find_check(config: GateConfig, name: str) -> tuple[CheckSpec, bool]:
    """Returns the check, and whether each answer must bring its `criteria`. Raises `Refusal`."""
    checks = _name_checks(config)
    alike = {key: check for key, check in checks.items() if check.name == name}
    if alike and name not in checks:
        is_own = all(check.name != name for check in config.checks)
        if is_own and _differ_only_in_statements(list(alike.values())):
            return next(iter(alike.values())).copy(row_name=name), True
        raise Refusal(
            f"--check: {len(alike):,} different checks are called `{name}`. "
            f"Choose from {join_names(alike)}, in the order of the suite, or give each its own `name`."
        )
    auditable = [key for key, check in checks.items() if not _explain_unfit(check)]
    if name not in checks:
        raise Refusal(f"--check: the suite has no judged check `{name}`. {suggest(name, auditable)}")
    if why := _explain_unfit(checks[name]):
        advice = "The suite has no check that can be."
        if auditable:
            advice = f"Choose from {join_names(auditable)}."
        raise Refusal(f"--check: `{name}` {why}, so it cannot be audited. {advice}")
    return checks[name], False


def _name_checks(config: GateConfig) -> dict[str, CheckSpec]:
    """Returns each check by what `--check` calls it: `NAME-1`, `NAME-2` and so on if it shares its name."""
    declared = list(config.checks)
    for case in config.cases.values():
        declared += case.checks
    by_name: dict[str, dict[object, CheckSpec]] = {}
    for check in (*declared, *config.aggregates):
        variant = check.key, check.threshold, check.judge, check.repeats, check.min_agreement, check.code
        by_name.setdefault(check.name, {}).setdefault(variant, check)
    named = {}
    for name, variants in by_name.items():
        for number, check in enumerate(variants.values(), 1):
            if len(variants) == 1:
                named[name] = check
            else:  # A check's own name wins over a numbered one.
                named.setdefault(f"{name}-{number}", check.copy(row_name=f"{name}-{number}"))
    return named


def _differ_only_in_statements(checks: list[CheckSpec]) -> bool:
    are_criteria = all(getattr(check.implementation, "TYPE", None) == "criteria" for check in checks)
    return are_criteria and len({(check.threshold, check.judge, check.code) for check in checks}) == 1


def _explain_unfit(check: CheckSpec) -> str | None:
    if check.approves_answer:
        return "compares two answers, and a mark is of one"
    if check.kind == "judged":
        return None
    if getattr(check.implementation and unwrap(check.implementation), "TYPE", None) in (None, "function"):
        return 'has no judge (a custom check that asks one is a class with `KIND = "judged"`)'
    return "has no judge"
