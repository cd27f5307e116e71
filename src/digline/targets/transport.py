"""The HTTP client of `HttpTarget`: pooled connections, proxies, TLS and a deadline for the whole reply.

A socket's timeout restarts with each byte, so it never ends a reply that arrives slowly. `post` therefore
gives urllib3 a `_Deadline` as its timeout. Just before it reads the reply, urllib3 sets the socket's timeout
to the time that is left, and `_DeadlineReader` shares that time among all the reads. That covers the headers
too, and needs no watchdog thread.

Import this module only on first use, since urllib3 is slow to load.
"""

import base64
import http.client
import io
import math
import os
import queue
import socket
import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool, exceptions
from urllib3.connection import port_by_scheme
from urllib3.util import Url, create_urllib3_context, parse_url

from digline._util.secrets import keep_secret
from digline.core.calls import CallError
from digline.run.case import ConversationState
from digline.targets.endpoint import add_cookies, describe_url, get_host_and_port, keep_cookies, resolve_url
from digline.targets.http_errors import CHUNK_SIZE, make_timeout_error, translate_connection_error
from digline.targets.streams import AppReply, BodyReader, is_streamed

_DEFAULT_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "digline"}
# One attempt, perhaps through a proxy, whose body is read as it arrives.
_ONCE: dict[str, Any] = dict.fromkeys(("retries", "redirect", "assert_same_host", "preload_content"), False)
_PARTING_SECONDS = 0.25


class _Deadline(urllib3.Timeout):
    """The timeout of one request, whose time runs out at a fixed moment."""

    def __init__(self, ends_at: float) -> None:
        super().__init__()
        self._ends_at = ends_at

    def clone(self) -> "_Deadline":
        return _Deadline(self._ends_at)

    @property
    def connect_timeout(self) -> float:
        return max(0.001, self.read_timeout)  # Zero would make the socket one that never waits.

    @property
    def read_timeout(self) -> float:
        return max(0, self._ends_at - time.monotonic())


class HttpClient:
    """Posts to one URL, directly or through the environment's proxy. Threads may share it."""

    def __init__(self, written: str, timeout: float, target_headers: Mapping[str, str]) -> None:
        actual = resolve_url(written, "`url`")
        self._timeout = timeout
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
        host, port = (hop.host or "").strip("[]"), hop.port or port_by_scheme[str(hop.scheme)]
        try:
            # Not a bare socket, so that a cassette can stand in for the server.
            connection = http.client.HTTPConnection(host, port, self._timeout)
            with closing(connection):
                connection.connect()
        except TimeoutError:
            raise make_timeout_error(self._source, self._timeout, connecting=True) from None
        except OSError as error:
            raise translate_connection_error(self._source, error) from None

    def close(self) -> None:
        self._pool.close()

    def post(
        self, payload: bytes, headers: Mapping[str, str], state: ConversationState, reader: BodyReader
    ) -> AppReply:
        """Makes one attempt, with the conversation's cookies."""
        deadline = _Deadline(time.monotonic() + self._timeout)
        headers = add_cookies(state, {**self._headers, **headers})
        with self._translating_errors(deadline):
            response: Any = self._pool.urlopen(
                "POST", self._path, payload, headers, timeout=deadline, **_ONCE
            )
        try:
            keep_cookies(state, self._cookie_url, response)
            # A cassette has no socket to lose, and drops the header that told of chunks.
            is_live = isinstance(response, urllib3.HTTPResponse)
            is_framed = not is_live or response.chunked or response.length_remaining is not None
            head = AppReply(self._source, response.status, response.headers, b"", is_framed)
            reply = reader.read(head, self._read_chunks(response, deadline))
            if is_live and reply.is_stream and not reply.failure:
                _let_finish(response)
            return reply
        finally:
            if not response.isclosed():
                response.close()  # Otherwise the next call on this connection would read the rest.
            response.release_conn()

    def _read_chunks(self, response: Any, deadline: _Deadline) -> Iterator[bytes]:
        # Unlike `read`, `read1` returns what has arrived without waiting for more.
        read = response.read1 if is_streamed(response.headers) else response.read
        with self._translating_errors(deadline):
            while chunk := read(CHUNK_SIZE):
                yield chunk

    @contextmanager
    def _translating_errors(self, deadline: _Deadline) -> Iterator[None]:
        try:
            yield
        except exceptions.DecodeError:
            raise CallError(f"{self._source} sent a compressed reply that is damaged.") from None
        except (exceptions.HTTPError, OSError) as error:
            # The exact type, since urllib3 counts a refused connection as a kind of connect timeout.
            if type(error) is exceptions.ConnectTimeoutError:
                raise make_timeout_error(self._source, self._timeout, connecting=True) from None
            if isinstance(error, exceptions.ReadTimeoutError) or deadline.read_timeout == 0:
                raise make_timeout_error(self._source, self._timeout) from None
            raise translate_connection_error(self._source, error) from None


def _let_finish(response: Any) -> None:
    """Waits a moment for the body to end after its last event.

    Hanging up at once would cost the connection, and cancel what the application still does, such as saving
    the session.
    """
    if sock := getattr(response.connection, "sock", None):
        with suppress(exceptions.HTTPError, OSError):
            sock.settimeout(_PARTING_SECONDS)
            while response.read1(CHUNK_SIZE):
                pass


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
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    place = "the environment's proxy setting"
    return _parse_url(resolve_url(proxy, place), place)


def _make_basic_auth(url: Url, header: str) -> dict[str, str]:
    """Returns the Basic authentication header for the user and password in a URL, if it has them."""
    if not url.auth:
        return {}
    user, _, password = url.auth.partition(":")
    token = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    keep_secret(token)
    return {header: f"Basic {token}"}


def _make_pool(url: Url, proxy: Url | None) -> urllib3.HTTPConnectionPool:
    settings: dict[str, Any] = {}
    if url.scheme == "https":
        settings["ssl_context"] = _make_ssl_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
    if proxy:
        settings["proxy_headers"] = _make_basic_auth(proxy, "Proxy-Authorization")
        manager: urllib3.PoolManager = urllib3.ProxyManager(proxy._replace(auth=None).url, **settings)
    else:
        manager = urllib3.PoolManager(**settings)
    manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
    return manager.connection_from_host(url.host, url.port, url.scheme)


@cache
def _make_ssl_context(path: str | None, folder: str | None) -> ssl.SSLContext:
    """Loading certificates is slow, so all pools share a context. OpenSSL reads `folder` by itself."""
    context = create_urllib3_context()
    context.load_default_certs()
    if path:
        try:
            context.load_verify_locations(path)  # `load_default_certs` ignores a bad file silently.
        except OSError:
            message = f"`SSL_CERT_FILE` names {path}, which is no readable file of certificates. Correct it."
            raise CallError(message, systemic=True) from None
    return context


class _DeadlineReader(io.RawIOBase):
    """Reads from a socket, and takes the time of each read off the socket's timeout."""

    def __init__(self, sock: socket.socket, raw: Any) -> None:
        self._sock = sock
        self._raw = raw
        self._ends_at = math.inf

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        seconds = self._sock.gettimeout()
        assert seconds is not None, "every request has a timeout"
        self._ends_at = min(self._ends_at, time.monotonic() + seconds)
        _set_time_left(self._sock, self._ends_at)
        count: int | None = self._raw.readinto(buffer)
        _set_time_left(self._sock, self._ends_at)  # For the TLS handshake that follows a proxy's reply.
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()


def _set_time_left(sock: socket.socket, ends_at: float) -> None:
    left = ends_at - time.monotonic()
    if left <= 0:
        raise TimeoutError
    sock.settimeout(left)


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp.detach()))


class _IdleConnections(queue.LifoQueue[Any]):
    """Keeps them all. Given a size, urllib3 would put and get as many placeholders for each pool."""

    def __init__(self, maxsize: int) -> None:
        super().__init__()


class _Pool(HTTPConnectionPool):
    QueueCls = _IdleConnections  # type: ignore[assignment]

    def _new_conn(self) -> Any:
        # Not a subclass of the connection, which would ignore the one that VCR.py swaps in for a cassette.
        connection: Any = super()._new_conn()
        connection.response_class = _DeadlineResponse
        return connection


class _SecurePool(_Pool, HTTPSConnectionPool):
    def _prepare_proxy(self, conn: Any) -> None:
        """Opens the tunnel within the request's time, which urllib3 would give to each step anew."""
        conn.response_class = partial(_open_tunnel_reply, time.monotonic() + conn.timeout)
        try:
            super()._prepare_proxy(conn)
        finally:
            conn.response_class = _DeadlineResponse


def _open_tunnel_reply(ends_at: float, sock: socket.socket, **kwargs: Any) -> _DeadlineResponse:
    _set_time_left(sock, ends_at)
    return _DeadlineResponse(sock, **kwargs)
