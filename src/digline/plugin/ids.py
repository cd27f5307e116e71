"""Names as they appear in node ids. pytest cannot select an id that holds `::`, `[` or a line break."""

from urllib.parse import quote, unquote

RUN = "@run"

_RESERVED = frozenset("%:[]")


def escaped(name: str) -> str:
    if name.isprintable() and _RESERVED.isdisjoint(name) and name != RUN:
        return name
    if name == RUN:
        return quote(name)
    return "".join(
        quote(each, errors="surrogatepass") if each in _RESERVED or not each.isprintable() else each
        for each in name
    )


def unescaped(name: str) -> str:
    return unquote(name, errors="surrogatepass") if "%" in name else name


def run_row_id(row: str) -> str:
    """Keeps the brackets of `precision[group=x]`, which pytest reads as parameters."""
    name, bracket, rest = row.partition("[")
    if not (name and bracket and rest.endswith("]")):
        return escaped(row)
    return f"{escaped(name)}[{escaped(rest[:-1])}]"


def item_id(case: str | None, row: str | None) -> str:
    """The part of a node id after the file."""
    if case is None:
        return f"{RUN}::{run_row_id(row or '')}"
    return escaped(case) if row is None else f"{escaped(case)}::{escaped(row)}"
