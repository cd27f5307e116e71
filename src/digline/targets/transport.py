"""The HTTP client of `HttpTarget`: pooled connections, proxies, TLS and a deadline for the whole reply.

A socket's timeout restarts with each byte, so it never ends a reply that arrives slowly. `post` therefore
sets a deadline, and the classes at the end of this module give each read only the time that is
left. That covers the headers too, and needs no watchdog thread.

Import this module only on first use, since urllib3 is slow to load.
"""

import base64
import http.client
import io
import os
import socket
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool, exceptions
from urllib3.util import Url, create_urllib3_context, parse_url

from digline._util.secrets import keep_secret
from digline.core.calls import CallError
from digline.run.case import ConversationState
from digline.targets.endpoint import add_cookies, describe_url, get_host_and_port, keep_cookies, resolve_url
from digline.targets.http_errors import CHUNK_SIZE, HttpReply, make_timeout_error, translate_connection_error
from digline.targets.streams import is_stream, read_stream

_DEFAULT_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "digline"}
_POOL_SIZE = 256
_TURNED_OFF: Any = dict.fromkeys(["retries", "redirect", "assert_same_host", "preload_content"], False)
"""The features of `urlopen` that are not used."""

_DEADLINE: ContextVar[float] = ContextVar("digline_http_deadline")


class HttpClient:
    """Posts to one URL, directly or through the environment's proxy. Threads may share it."""

    def __init__(self, written: str, timeout: float, target_headers: Mapping[str, str]) -> None:
        actual = resolve_url(written, "`url`")
        self._timeout = timeout
        self._socket_timeout = urllib3.Timeout(connect=timeout, read=timeout)
        self._source = describe_url(written, actual)
        url = _parse_url(actual, "`url`")
        proxy = _find_proxy(url)
        defaults = {**_DEFAULT_HEADERS, **_make_basic_auth(url, "Authorization")}
        self._path = url.request_uri
        self._cookie_url = url._replace(auth=None).url
        if proxy:
            self._source += f" through the proxy {get_host_and_port(proxy.url)}"
            if url.scheme == "http":
                self._path = url._replace(auth=None, fragment=None).url
                defaults |= _make_basic_auth(proxy, "Proxy-Authorization")
        taken = {name.lower() for name in target_headers}
        self._headers = {name: value for name, value in defaults.items() if name.lower() not in taken}
        self._first_hop = proxy or url
        self._pool = _make_pool(url, proxy)

    def check_listening(self) -> None:
        """Fails unless the server, or the proxy if there is one, accepts a connection. Sends nothing."""
        hop = self._first_hop
        address = ((hop.host or "").strip("[]"), hop.port or (443 if hop.scheme == "https" else 80))
        try:
            # Not a bare socket, so that a cassette can stand in for the server.
            with closing(http.client.HTTPConnection(*address, self._timeout)) as connection:
                connection.connect()
        except TimeoutError:
            raise make_timeout_error(self._source, self._timeout, connecting=True) from None
        except OSError as error:
            raise translate_connection_error(self._source, error) from None

    def close(self) -> None:
        self._pool.close()

    def post(self, payload: bytes, headers: Mapping[str, str], session: ConversationState) -> HttpReply:
        """Makes one attempt, with the session's cookies. Returns a 2xx reply, or raises a `CallError`."""
        _DEADLINE.set(time.monotonic() + self._timeout)
        headers = add_cookies(session, self._cookie_url, {**self._headers, **headers})
        started = time.perf_counter()
        with self._translating_errors():
            response: Any = self._pool.urlopen(
                "POST", self._path, payload, headers, timeout=self._socket_timeout, **_TURNED_OFF
            )
        try:
            keep_cookies(session, self._cookie_url, response)
            return self._read(response, started)
        finally:
            if not response.isclosed():
                response.close()  # Otherwise the next call on this connection would read the rest.
            response.release_conn()

    def _read(self, response: Any, started: float) -> HttpReply:
        status, headers = response.status, response.headers
        succeeded = 200 <= status < 300
        if succeeded and is_stream(headers):
            # Unlike `read`, `read1` returns what has arrived without waiting for more.
            head = HttpReply(self._source, status, headers, b"")
            return read_stream(head, self._read_chunks(response.read1), started)
        reply = HttpReply.read(self._source, status, headers, self._read_chunks(response.read))
        if not succeeded:
            raise reply.to_error()
        return reply

    def _read_chunks(self, read: Callable[[int], bytes]) -> Iterator[bytes]:
        with self._translating_errors():
            yield from iter(partial(read, CHUNK_SIZE), b"")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.DecodeError:
            raise CallError(f"{self._source} sent a compressed reply that is damaged.") from None
        except (exceptions.HTTPError, OSError) as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: Exception) -> CallError:
        # urllib3 counts a refused connection as a kind of connect timeout.
        if type(error) is exceptions.ConnectTimeoutError:
            return make_timeout_error(self._source, self._timeout, connecting=True)
        if isinstance(error, exceptions.ReadTimeoutError) or time.monotonic() >= _DEADLINE.get():
            return make_timeout_error(self._source, self._timeout)
        return translate_connection_error(self._source, error)


def _parse_url(url: str, place: str) -> Url:
    try:
        return parse_url(url)
    except exceptions.LocationParseError:
        raise CallError(f"{place} has a host that cannot be read. Correct it.", systemic=True) from None


def _find_proxy(url: Url) -> Url | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme or "") or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc or ""):
        return None
    place = "the environment's proxy setting"
    return _parse_url(resolve_url(proxy if "://" in proxy else f"http://{proxy}", place), place)


def _make_basic_auth(url: Url, header: str) -> dict[str, str]:
    """Returns the Basic authentication header for the user and password in a URL, if it has them."""
    if not url.auth:
        return {}
    user, _, password = url.auth.partition(":")
    token = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    keep_secret(token)
    return {header: f"Basic {token}"}


def _make_pool(url: Url, proxy: Url | None) -> urllib3.HTTPConnectionPool:
    settings: dict[str, Any] = {"maxsize": _POOL_SIZE}
    if url.scheme == "https":
        settings["ssl_context"] = _make_ssl_context()
    if proxy:
        settings["proxy_headers"] = _make_basic_auth(proxy, "Proxy-Authorization")
        manager: urllib3.PoolManager = urllib3.ProxyManager(proxy._replace(auth=None).url, **settings)
    else:
        manager = urllib3.PoolManager(**settings)
    manager.pool_classes_by_scheme = _POOL_CLASSES
    return manager.connection_from_host(url.host, url.port, url.scheme)


def _make_ssl_context() -> ssl.SSLContext:
    """Builds one context for a pool. Otherwise urllib3 reloads the certificates for each connection."""
    context = create_urllib3_context()
    context.load_default_certs()
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            context.load_verify_locations(path)  # `load_default_certs` ignores a bad file silently.
        except OSError:
            message = f"`SSL_CERT_FILE` names {path}, which is no readable file of certificates. Correct it."
            raise CallError(message, systemic=True) from None
    return context


class _DeadlineReader(io.RawIOBase):
    """Reads from a socket, and raises `TimeoutError` once the current call's deadline has passed."""

    def __init__(self, sock: socket.socket, raw: Any) -> None:
        self._sock, self._raw, self._deadline = sock, raw, _DEADLINE.get()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._sock.settimeout(left)
        count: int | None = self._raw.readinto(buffer)
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp.detach()))


class _Pool(HTTPConnectionPool):
    def _new_conn(self) -> Any:
        # Not a subclass of the connection, which would ignore the one that VCR.py swaps in for a cassette.
        connection: Any = super()._new_conn()
        connection.response_class = _DeadlineResponse
        return connection


class _SecurePool(_Pool, HTTPSConnectionPool):
    pass


_POOL_CLASSES = {"http": _Pool, "https": _SecurePool}
