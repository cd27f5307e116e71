"""Values that must reach no output or stored file, even when the application echoes them.

An echo may have passed through JSON, HTML, URL or Python escaping, even twice. Encoders differ in which
characters they escape, but leave ASCII letters and digits alone. So a secret's pattern allows every escape
of each other character, and is built only once a text holds the secret's longest run of letters and digits.

A name can suggest a credential with two degrees of certainty, because the safe guess depends on the use.
Masking a harmless header costs little, but leaving a check's `ANSWER_KEY` out of its digest would hide an
edit. Both decide what goes into stored digests, so a change to either pattern changes some of those.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from urllib.parse import unquote

from digline._util.context import setting

MASK = "[secret]"

_SHORT = 8
"""A text of fewer characters may be part of an ordinary word."""
_BACKSLASHES = r"\\{1,8}"
_AMPERSAND = rf"(?:&|{_BACKSLASHES}u0026)(?:amp;)*"

_POSSIBLE_CREDENTIAL = re.compile(
    r"auth(?!or$)|cookie|key$|token$|secret|passw|credential|^sig(nature)?$", re.I
)
_CERTAIN_CREDENTIAL = re.compile(
    r"(api[_-]?key|(access|secret|private)_key|(api|auth|access|bearer)_token|client_secret|password"
    r"|authorization)$",
    re.I,
)
# These judge the environment, and feed no digest. A bare `KEY` may as well be a cache's or a table's.
_CREDENTIAL_WORD = r"(?:token|secret|passw(?:or)?d|passphrase|credential|(?<![a-z])(?:pass|pwd?|pat))s?"
_HINTING_VARIABLE = re.compile(rf"(?:{_CREDENTIAL_WORD}|keys?|(?<![a-z])auth)(?![a-z])", re.I)
_CREDENTIAL_VARIABLE = re.compile(
    rf"(?:{_CREDENTIAL_WORD}|(?:api|access|secret|private)_?keys?)[_\d]*$", re.I
)
_USERINFO = re.compile(r"://([^\s/:@]*)(?::([^\s/]*))?@")
_SETTING = re.compile(r"(?:^|[\s;?&])(\w+)=([^\s;&]+)")
_WORD = re.compile(r"[A-Z]?[a-z]{2,14}(?:[A-Z][a-z]{2,14})*\d{0,2}|[A-Z]{2,14}|\d{1,8}|\w{0,3}")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}", re.I)
_ISSUED_KEY = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
    r"((?:(?:sk|gsk|hf|xai|pplx|gh[opsur]|github_pat|glpat|xox[a-z])[-_]|AIza|AKIA)[\w-]{16,}"
    r"|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+)|\bBearer +([\w.~+/=-]{16,})",
    re.ASCII,
)
_ASSIGNED = re.compile(r"""\b(\w+)["']?[ \t]*[:=][ \t]*["']([\w.~+/=-]+)["']""")
_NAMED = re.compile(
    r"""(?<![\w-])([\w-]++)(?=["'`*]*+(\s*+(?:=>|[:=])\s*+|\s+is:?\s+|\s+)["'`*]*+"""
    r"""(?:(?:Basic|Bearer|Token) )?([^\s"'`,;&]{0,999}[^\s"'`,;&.?:)\]}*]))"""
)
_HEXADECIMAL = re.compile(r"(?<![^\W_])(?:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{24,})\b", re.I)
_SWITCH = re.compile(r"[a-z](?=[A-Z])|[A-Z](?=[A-Z][a-z])|[A-Za-z](?=\d)|\d(?=[A-Za-z])")
_ELLIPSIS = re.compile(r"…|\.\.\.")

# Process-wide on purpose: a secret that one suite sent may come back in another suite's answer.
_known: tuple[str, ...] = ()
"""Longest first, since one may hold another. It is replaced, never changed, so readers need no lock."""
_adding = threading.Lock()
_list_temporary: ContextVar[Callable[[], Iterable[str]] | None] = ContextVar("digline_masked", default=None)


def keep_secret(value: str) -> None:
    """Masks this value from now on."""
    global _known
    value = value.strip()
    with _adding:
        if value and value not in _known:
            _known = tuple(sorted((*_known, value), key=len, reverse=True))


def masking(list_values: Callable[[], Iterable[str]]) -> AbstractContextManager[None]:
    """Masks further values within the block, on this thread. For those that last for one conversation."""
    return setting(_list_temporary, list_values)


def looks_like_key(value: str) -> bool:
    """Tells a key from a word, a path or a placeholder such as `postgres`, whose mask would garble text."""
    if len(value) < _SHORT or re.search(r"\s|^[/~.]", value):
        return False
    return len(value) >= 2 * _SHORT or bool(re.search(r"\d", value))


def reads_as_words(value: str) -> bool:
    """Tells a name such as `production-eu-west-1` from what was drawn at random."""
    pieces = re.split(r"[\W_]", value)
    return all(map(_WORD.fullmatch, pieces)) and not _UNSPEAKABLE.search(value)


def is_key_shaped(token: str) -> bool:
    """Tells a key from an order's number, a UUID or a hash, whose letters all have one case."""
    if find_written_keys("", token):
        return True
    token = _HEXADECIMAL.sub("", token)
    if len(token) < 20 or reads_as_words(token):
        return False
    in_words = sum(map(len, re.findall(r"[A-Z][a-z]{2,}|\b[a-z]{3,}", token))) > len(token) * 0.75
    is_mixed = token not in (token.lower(), token.upper())
    if is_mixed and not in_words and len(_SWITCH.findall(token)) >= len(token) / 5:
        return True
    return any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[^\W_]{32,}", token))


def locate_named_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each value that follows a credential's name, in a setting or in a sentence."""
    for match in _NAMED.finditer(text):
        name, sign, value = match[1].replace("-", "_"), match[2], match[3]
        is_no_prose = "=" in sign or (len(value) > 3 and not reads_as_words(value))
        is_no_prose |= bool(sign.strip() and re.search(r"\d", value))
        is_secret = _is_secret(name, value) and (is_no_prose or ":" in sign)
        if is_secret or (is_no_prose and names_credential(name)):
            yield match.span(3)


def keep_environment_secrets() -> None:
    """Masks the keys in the environment, since the application's own client may quote one in an error."""
    # This runs for every answer, and `os.environ` would decode every variable each time.
    undecoded = getattr(os.environ, "_data", os.environ).copy()  # Another thread may change it meanwhile.
    for secret in _list_environment_secrets(tuple(undecoded.items())):
        keep_secret(secret)


@lru_cache(maxsize=1)
def _list_environment_secrets(variables: tuple[tuple[str | bytes, str | bytes], ...]) -> list[str]:
    found: list[str] = []
    for name, value in variables:
        found += _find_secrets(os.fsdecode(name), os.fsdecode(value).strip())
    return found


def hide_keys(name: str, value: str) -> str | None:
    """Returns a variable's value with its secrets masked, or None if the whole of it is one."""
    is_named = names_credential(name) or (_CREDENTIAL_VARIABLE.search(name) and not value.isdigit())
    if is_named or _is_secret(name, value.strip()):
        return None
    for secret in (*_find_secrets(name, value), *find_written_keys(name, value)):
        value = value.replace(secret, MASK)
    return value


def find_written_keys(name: str, text: str) -> list[str]:
    """Returns the keys in what somebody wrote, such as a prompt: by their look, or by the name beside one."""
    found = [issued or borne for issued, borne in _ISSUED_KEY.findall(text)]
    for key, held in [(name, text.strip()), *_ASSIGNED.findall(text)]:
        found += _find_secrets(key, held)
    keys = []
    for key in found:
        is_placeholder = "{" in key or key.startswith("$") or ":$" in key
        if not is_placeholder and (key.endswith("@") or not reads_as_words(key)):
            keys.append(key)
    return keys


@lru_cache(maxsize=4096)
def _find_secrets(name: str, value: str) -> tuple[str, ...]:
    """Returns what is secret in a variable: its value, the keys that it lists, or a part of an address."""
    found = []
    for held in (value, *value.split(",")):
        if _is_secret(name, held.strip()):
            found.append(held)
    for key, held in _SETTING.findall(value):  # As in a connection string or a query.
        if _is_secret(key, held):
            found.append(held)
    for user, password in _USERINFO.findall(value):
        if looks_like_key(password):
            found += [password, unquote(password)]
        elif password and password != user:  # Alone, it could be an ordinary word.
            found.append(f"{user}:{password}@")
        elif looks_like_key(user) and not reads_as_words(user):
            found.append(user)
    return tuple(dict.fromkeys(found))


def _is_secret(name: str, value: str) -> bool:
    if not _HINTING_VARIABLE.search(name) or not looks_like_key(value):
        return False
    is_long = len(value) >= 2 * _SHORT
    if _CREDENTIAL_VARIABLE.search(name):
        return is_long or not value.isdigit()  # A short number is a count, as in `MAX_TOKENS`.
    return is_long and not reads_as_words(value)


def scrub(text: str, *, pieces: bool = False) -> str:
    """Masks every secret, and a piece of one where an ellipsis shows that the text was cut.

    With `pieces`, a piece is masked wherever it stands. The events of a raw reply may split a key.
    """
    secrets = _known
    if list_values := _list_temporary.get():
        temporary = [value for value in list_values() if value.strip()]
        secrets = tuple(sorted([*secrets, *temporary], key=len, reverse=True))
    for secret in secrets:
        if _find_longest_run(secret) in text:
            text = _compile(secret).sub(MASK, text)
    if secrets and (pieces or _ELLIPSIS.search(text)):
        for secret in secrets:
            text = _mask_pieces(secret, text, anywhere=pieces)
    return text


def _mask_pieces(secret: str, text: str, *, anywhere: bool) -> str:
    windows = [secret[start : start + _SHORT] for start in range(len(secret) - _SHORT + 1)]
    position = 0
    while starts := [start for window in windows if (start := text.find(window, position)) >= 0]:
        start = min(starts)
        end = start + _SHORT
        while end < len(text) and text[start : end + 1] in secret:
            end += 1
        if anywhere or _ELLIPSIS.match(text, end) or text.endswith(("…", "..."), 0, start):
            text = text[:start] + MASK + text[end:]
            end = start + len(MASK)
        position = end
        windows = [window for window in windows if text.find(window, position) >= 0]
    return text


@cache
def _find_longest_run(secret: str) -> str:
    return max(re.split("[^A-Za-z0-9]", secret), key=len)


@cache
def _compile(secret: str) -> re.Pattern[str]:
    pattern = "".join(map(_match_character, secret))
    if len(secret) < _SHORT:
        # A header such as `en` would otherwise be found in half the words of every answer.
        pattern = rf"(?:(?<![^\W_])|(?<=\\[nrt])){pattern}(?![^\W_])"
    return re.compile(pattern)


@cache
def _match_character(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    escapes = "|".join(dict.fromkeys(_list_escapes(character)))
    return rf"(?:(?i:{escapes})|\\{{0,8}}{re.escape(character)})"


def _list_escapes(character: str) -> Iterator[str]:
    """Yields a pattern for each way to escape a character, other than a backslash before it."""
    from html.entities import html5

    code = ord(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    yield "".join(f"{_BACKSLASHES}u{unit}" for unit in units)
    yield f"{_BACKSLASHES}U{code:08x}"
    for encoding in ("utf-8", "latin-1"):  # Headers are sent as Latin-1.
        with suppress(UnicodeEncodeError):
            yield "".join(f"(?:%(?:25)*|{_BACKSLASHES}x){byte:02x}" for byte in character.encode(encoding))
    entities = [f"#0*{code};", f"#x0*{code:x};"]
    for name, named in html5.items():
        if named == character and name.endswith(";"):
            entities.append(name)
    yield f"{_AMPERSAND}(?:{'|'.join(entities)})"
    if character == " ":
        yield r"\+"
    if character in "\t\n\r":
        yield _BACKSLASHES + repr(character)[2]


def may_name_credential(name: str) -> bool:
    """Tells whether a header or a query parameter of this name could hold a credential."""
    return bool(_POSSIBLE_CREDENTIAL.search(name))


def names_credential(name: str) -> bool:
    """Tells whether a variable or an argument of this name can hardly hold anything but a credential."""
    return bool(_CERTAIN_CREDENTIAL.search(name))
