"""A target's URL, headers and cookies: validates them, expands their variables, and hides their secrets.

The URL and the headers may hold `${DIGLINE_NAME}`. The syntax is checked at load, but the environment is read
at each call, so that a fixture can set it. Only the unexpanded form is stored. Anything that looks like a
credential is left out of fingerprints, and is registered as a secret so that messages mask it.

Cookies belong to one conversation, and are kept in its `ConversationState`.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from digline._util.secrets import keep_secret, looks_like_key, may_name_credential, reads_as_words
from digline.core.calls import CallError
from digline.core.fields import FieldType, Mismatch
from digline.run.case import ConversationState

_VARIABLE = re.compile(r"\$\{(DIGLINE_[A-Za-z0-9_]+)\}")
_MALFORMED_VARIABLE = re.compile(r"\$\{\w*\}?|\$DIGLINE_\w*")

# Not `urlsplit`: these also have to read a URL whose variables are unexpanded.
_URL_PARTS = re.compile(r"(?P<scheme>[^/?#]*://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*).*", re.S)
_URL_SCHEMES = ("http://", "https://")

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_UNSENDABLE = re.compile(r"[^\t\x20-\x7e\xa0-\xff]")
_UNSENDABLE_WORDS = "a line break, a control character or a letter outside Latin-1"
_COMPUTED_HEADERS = ("content-length", "transfer-encoding")

_AUTH_SCHEME = re.compile(r"^(bearer|basic|token|apikey|api-key)\s+", re.I)
_MIN_KEY_LENGTH = 8
# A long run of letters and digits, or a UUID. The name of a route or of a model has neither.
_TOKEN = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}|[a-z\d]{24}|[a-f\d]{8}(-[a-f\d]{4}){3}", re.I)


def _read_url(value: object) -> str:
    if not isinstance(value, str):
        raise Mismatch
    _check_variables(value)
    if _VARIABLE.match(value) or (_VARIABLE.search(value) and value.lower().startswith(_URL_SCHEMES)):
        return value
    if flaw := _find_url_flaw(value):
        raise Mismatch(flaw)
    return value


_URL_SCHEMA = {"type": "string", "pattern": r"^(https?://|\$\{DIGLINE_)"}
Url = Annotated[str, FieldType("an http or https URL", _read_url, _URL_SCHEMA)]


def _find_url_flaw(url: str) -> str | None:
    if not url.lower().startswith(_URL_SCHEMES):
        return "one that starts with neither http:// nor https://"
    if re.search(r"[\x00-\x20\x7f]", url):
        return "one with a space or a control character in it"
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        if not parts.hostname or parts.port == 0:
            return "one with no host or port"
    except ValueError:
        return "one whose host or port cannot be read"
    return None


def resolve_url(written: str, place: str) -> str:
    """Returns the URL to call now, and registers its secrets. `place` names the setting in errors."""
    url = expand_variables(written, place)
    if flaw := _find_url_flaw(url):
        message = f"{place} must come to an http or https URL, not {flaw}. Correct the variable it reads."
        raise CallError(message, systemic=True)
    parts = urlsplit(url)
    if parts.password:
        keep_secret(parts.password)
        keep_secret(unquote(parts.password))
    for segment in filter(_TOKEN.search, parts.path.split("/")):
        keep_secret(unquote(segment))
    for name, value in parse_qsl(parts.query):
        if may_name_credential(name):
            register_key(value)
    for variable in _VARIABLE.finditer(written):
        value = expand_variables(variable[0], place)
        # A query value that comes from a variable may be a key, whatever its parameter is called.
        is_in_query = "?" in written[: variable.start()]
        if may_name_credential(variable[1]) or (is_in_query and not reads_as_words(value)):
            register_key(value)
    return url


def describe_url(written: str, actual: str) -> str:
    """Names a URL for a message: as it was written, plus the host if a variable supplied that."""
    shown = strip_auth_and_query(written)
    host = get_host_and_port(actual)
    return shown if host == get_host_and_port(written) else f"{shown} ({host})"


def get_host_and_port(url: str) -> str:
    return _URL_PARTS.sub(r"\g<host>", url, count=1)


def strip_auth_and_query(url: str) -> str:
    """Removes the user, the password and the query, which is where URLs hold secrets."""
    return _URL_PARTS.sub(r"\g<scheme>\g<host>\g<path>", url, count=1)


def strip_url_secrets(url: str) -> str:
    """Removes the credentials, but keeps the query's other parameters, which may affect the answer."""
    query = url.partition("?")[2].split("&")
    kept = [pair for pair in query if not may_name_credential(pair.partition("=")[0])]
    return f"{strip_auth_and_query(url)}?{'&'.join(kept)}".removesuffix("?")


def _read_headers(table: object) -> dict[str, str]:
    """Validates the `headers` parameter. No error quotes a value, since it may be a key."""
    if not isinstance(table, Mapping):
        raise Mismatch(f"a value of type `{type(table).__name__}`")
    for name, value in table.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise Mismatch("a table with a key that is no header name (no spaces or colons)")
        if name.lower() in _COMPUTED_HEADERS:
            raise Mismatch(f"a table with `{name}`, which is worked out for each request")
        if not isinstance(value, str):
            raise Mismatch(f"a table whose `{name}` is not text (put it in quotes)")
        if _UNSENDABLE.search(value.strip()):
            raise Mismatch(f"a table whose `{name}` holds {_UNSENDABLE_WORDS}")
        _check_variables(value)
    return {name: value.strip() for name, value in table.items()}


_HEADERS_SCHEMA = {"type": "object", "additionalProperties": {"type": "string"}}
_HEADERS = FieldType("a table of header names and their text", _read_headers, _HEADERS_SCHEMA)
Headers = Annotated[Mapping[str, str], _HEADERS]


def resolve_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Returns the headers to send now, with their variables expanded."""
    return {name: _resolve_header(name, value) for name, value in headers.items()}


def _resolve_header(name: str, written: str) -> str:
    if "${" not in written:
        return written
    place = f"the header `{name}`"
    value = expand_variables(written, place)
    for variable in _VARIABLE.finditer(written):
        secret = expand_variables(variable[0], place)
        is_named = may_name_credential(name) or may_name_credential(variable[1])
        if is_named or not reads_as_words(secret):
            register_key(secret)
        if is_named:
            keep_secret(secret)  # However short.
    if may_name_credential(name):
        register_key(value)  # The variable may hold `Bearer KEY`, and a server may echo just `KEY`.
    if _UNSENDABLE.search(value):
        message = f"{place} comes to text with {_UNSENDABLE_WORDS}. Correct the variable it reads."
        raise CallError(message, systemic=True)
    return value


def register_secrets(url: str, headers: Mapping[str, str]) -> None:
    """Registers those that are known at load, since an artifact or a command's output may hold them."""
    with suppress(CallError):  # A fixture may yet set the variable.
        resolve_url(url, "`url`")
    for name, value in headers.items():
        if _is_literal_key(name, value):
            register_key(value)
        with suppress(CallError):
            _resolve_header(name, value)


def strip_header_secrets(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: "" if _is_literal_key(name, value) else value for name, value in headers.items()}


def _is_literal_key(name: str, value: str) -> bool:
    return may_name_credential(name) and "${" not in value


def _check_variables(text: str) -> None:
    """Rejects any variable not written `${DIGLINE_NAME}`.

    Requiring the prefix stops a suite file from sending out other secrets of the environment.
    """
    if stray := _MALFORMED_VARIABLE.search(_VARIABLE.sub("", text)):
        raise Mismatch(f"text holding `{stray[0]}` (only variables written `${{DIGLINE_NAME}}` are read)")


def expand_variables(text: str, place: str) -> str:
    """Replaces each variable by its value."""

    def look_up(match: re.Match[str]) -> str:
        # In CI, an undefined secret arrives as empty text, and a pasted one may end in a line break.
        value = os.environ.get(match[1], "").strip()
        if not value:
            state = "empty" if match[1] in os.environ else "not set"
            raise CallError(
                f"{place} reads `{match[1]}`, which is {state}. Set it in the environment or in a fixture.",
                systemic=True,
            )
        return value

    return _VARIABLE.sub(look_up, text)


def register_key(value: str) -> None:
    """Has a key masked in messages, with and without a prefix such as `Bearer`.

    A short key is skipped: it is a placeholder such as `dummy`, and masking it would garble ordinary text.
    """
    for spelling in (value.strip(), _AUTH_SCHEME.sub("", value.strip())):
        if len(spelling) >= _MIN_KEY_LENGTH:
            keep_secret(spelling)
    for pair in value.split(";"):  # Of a `Cookie` header, a server may echo one value.
        if looks_like_key(cookie := pair.partition("=")[2].strip()):
            keep_secret(cookie)


def add_cookies(state: ConversationState, headers: Mapping[str, str]) -> Mapping[str, str]:
    """Returns the headers with the conversation's cookies, each in place of any declared under its name.

    A cookie returns only to the URL that set it, so its domain, path and `Secure` decide nothing.
    """
    live = [cookie for cookie in state.cookies or () if not cookie.is_expired()]
    if not live:
        return headers
    header = next((name for name in headers if name.lower() == "cookie"), "Cookie")
    renewed = {cookie.name for cookie in live}
    pairs = []
    for pair in map(str.strip, headers.get(header, "").split(";")):
        if pair and pair.partition("=")[0] not in renewed:
            pairs.append(pair)
    for cookie in sorted(live, key=lambda cookie: -len(cookie.path)):  # In a browser's order.
        pairs.append(cookie.name if cookie.value is None else f"{cookie.name}={cookie.value}")
    return {**headers, header: "; ".join(pairs)}


def keep_cookies(state: ConversationState, url: str, response: Any) -> None:
    """Stores the cookies that a urllib3 response sets."""
    if "set-cookie" not in response.headers:
        return
    from http.cookiejar import CookieJar  # These are slow to load.
    from urllib.request import Request

    state.cookies = state.cookies or CookieJar()
    for cookie in state.cookies.make_cookies(response, Request(url)):
        state.cookies.set_cookie(cookie)


def register_echoed_cookies(state: ConversationState, response: object) -> None:
    """Makes a secret of each cookie that an answer quotes. Keeping all of them would slow every mask."""
    for cookie in state.cookies or ():
        value = (cookie.value or "").strip('"')
        for spelling in (value, unquote(value)):
            if looks_like_key(spelling) and spelling in repr(response):
                keep_secret(spelling)


def list_private_values(state: ConversationState) -> Iterator[str]:
    """Yields a conversation's carried values and cookies, which messages must mask."""
    yield from _list_texts(state.carried)
    for cookie in state.cookies or ():
        if cookie.value:
            yield cookie.value.strip('"')


def _list_texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _list_texts(item)
    elif type(value) in (str, int):
        yield str(value)
