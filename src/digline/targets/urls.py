"""URLs as an author writes them, and the parts of them that may be shown or stored."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, unquote, urlsplit

from digline.core.errors import CallError
from digline.core.fields import Mismatch, Takes
from digline.run.secrets import keep_secret
from digline.targets.credentials import is_credential, keep_key
from digline.targets.variables import VARIABLE, check_variables, expanded

# Not `urlsplit`: these also have to read a URL whose variables are unexpanded.
_PARTS = re.compile(r"(?P<scheme>[^/?#]*://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)")
_SCHEMES = ("http://", "https://")


def _parts(url: str) -> dict[str, str]:
    match = _PARTS.match(url)
    assert match, "every part is optional"
    return match.groupdict("")


def host_and_port(url: str) -> str:
    return _parts(url)["host"]


def public(url: str) -> str:
    """Without the user, the password and the query, which is where URLs hold secrets."""
    return "".join(_parts(url).values())


def without_secrets(url: str) -> str:
    """Like `public`, but with the query's other parameters, which may shape an answer."""
    kept = [pair for pair in url.partition("?")[2].split("&") if not is_credential(pair.partition("=")[0])]
    return f"{public(url)}?{'&'.join(kept)}".removesuffix("?")


def named(written: str, actual: str) -> str:
    """How a message names an endpoint: as written, and with the host that a variable stood for."""
    host = host_and_port(actual)
    return public(written) if host == host_and_port(written) else f"{public(written)} ({host})"


def _flaw(url: str) -> str | None:
    if not url.lower().startswith(_SCHEMES):
        return "one that starts with neither http:// nor https://"
    if re.search(r"[\x00-\x20\x7f]", url):
        return "one with a space or a control character in it"
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        return None if parts.hostname and parts.port != 0 else "one with no host or port"
    except ValueError:
        return "one whose host or port cannot be read"


def _read_url(value: object) -> str:
    if not isinstance(value, str):
        raise Mismatch
    check_variables(value)
    if VARIABLE.match(value) or (VARIABLE.search(value) and value.lower().startswith(_SCHEMES)):
        return value
    if flaw := _flaw(value):
        raise Mismatch(flaw)
    return value


Url = Annotated[
    str, Takes("an http or https URL", _read_url, {"type": "string", "pattern": r"^(https?://|\$\{DIGLINE_)"})
]


def resolved(written: str, place: str) -> str:
    """The URL to call now. Its secrets are masked from here on."""
    url = expanded(written, place)
    if flaw := _flaw(url):
        message = f"{place} must come to an http or https URL, not {flaw}. Correct the variable it reads."
        raise CallError(message, systemic=True)
    keep_url_secrets(url)
    # Whatever its parameter is called, a long value that was kept out of the file is likely a key.
    for variable in VARIABLE.finditer(written.partition("?")[2]):
        keep_key(expanded(variable[0], place))
    return url


def keep_url_secrets(url: str) -> None:
    parts = urlsplit(url)
    if parts.password:
        keep_secret(parts.password)
        keep_secret(unquote(parts.password))
    for name, value in parse_qsl(parts.query):
        if is_credential(name):
            keep_key(value)
