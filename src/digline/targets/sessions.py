"""Keeps a conversation's cookies, and lists what of a session must stay out of messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from digline.run.case import ConversationState


def add_cookies(session: ConversationState, url: str, headers: Mapping[str, str]) -> Mapping[str, str]:
    """Returns the headers with the session's cookies for this URL, after any that the suite declares."""
    if session.cookies is None:
        return headers
    session.cookies.add_cookie_header(request := _make_request(url))
    if not (cookies := request.get_header("Cookie")):
        return headers
    name = next((name for name in headers if name.lower() == "cookie"), "Cookie")
    # A cookie that the application has set again replaces the declared one.
    renewed = {pair.partition("=")[0] for pair in cookies.split("; ")}
    declared = [pair.strip() for pair in headers.get(name, "").split(";") if pair.strip()]
    kept = [pair for pair in declared if pair.partition("=")[0] not in renewed]
    return {**headers, name: "; ".join([*kept, cookies])}


def keep_cookies(session: ConversationState, url: str, response: Any) -> None:
    """Stores the cookies that a urllib3 response sets."""
    if "set-cookie" in response.headers:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        if session.cookies is None:
            # A cookie only returns to the URL that set it, so a `Secure` one may do so over plain HTTP.
            session.cookies = CookieJar(DefaultCookiePolicy(secure_protocols=("http", "https")))
        session.cookies.extract_cookies(response, _make_request(url))


def _make_request(url: str) -> Any:
    from urllib.request import Request

    return Request(url)


def list_private_values(session: ConversationState) -> Iterator[str]:
    yield from _list_texts(session.carried)
    yield from (cookie.value.strip('"') for cookie in session.cookies or () if cookie.value)


def _list_texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _list_texts(each)
    elif type(value) in (str, int):
        yield str(value)
