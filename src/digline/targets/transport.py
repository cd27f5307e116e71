"""Posts to one URL over pooled connections. Imported at the first call, since urllib3 is slow to load."""

import base64
import os
import socket
import ssl
import time
import urllib.request
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions
from urllib3.util import Url, create_urllib3_context, parse_url

from digline.core.errors import CallError
from digline.run.secrets import keep_secret
from digline.targets.deadline import DEADLINE, POOL_CLASSES
from digline.targets.network import connection_failure, no_connection, timed_out
from digline.targets.reply import CHUNK, Reply, gathered
from digline.targets.urls import host_and_port, named, resolved

_DEFAULT_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "digline"}
_KEPT_CONNECTIONS = 256


class Route:
    """The way to a URL: direct or through the environment's proxy, with its trusted certificates."""

    def __init__(self, written: str, timeout: float, own_headers: Mapping[str, str]) -> None:
        actual = resolved(written, "`url`")
        self._timeout = timeout
        self._socket_timeout = urllib3.Timeout(connect=timeout, read=timeout)
        self._source = named(written, actual)
        url = _parsed(actual, "`url`")
        proxy = _proxy_for(url)
        defaults = {**_DEFAULT_HEADERS, **_basic(url, "Authorization")}
        self._path = url.request_uri
        if proxy:
            self._source += f" through the proxy {host_and_port(proxy.url)}"
            if url.scheme == "http":
                self._path = url._replace(auth=None, fragment=None).url
                defaults |= _basic(proxy, "Proxy-Authorization")
        taken = {name.lower() for name in own_headers}
        self._headers = {name: value for name, value in defaults.items() if name.lower() not in taken}
        self._first_hop = proxy or url
        self._pool = _pool(url, proxy)

    def knock(self) -> None:
        """Fail unless something is listening. Sends nothing."""
        hop = self._first_hop
        address = ((hop.host or "").strip("[]"), hop.port or (443 if hop.scheme == "https" else 80))
        try:
            socket.create_connection(address, self._timeout).close()
        except TimeoutError:
            raise no_connection(self._source, self._timeout) from None
        except OSError as error:
            raise connection_failure(self._source, error) from None

    def post(self, payload: bytes, headers: Mapping[str, str]) -> Reply:
        """A reply in 2xx, or a `CallError`."""
        DEADLINE.set(time.monotonic() + self._timeout)
        try:
            reply = self._exchange(payload, {**self._headers, **headers})
        except exceptions.DecodeError:
            raise CallError(f"{self._source} sent a compressed reply that is damaged.") from None
        except (exceptions.HTTPError, OSError) as error:
            raise self._failure(error) from None
        if not 200 <= reply.status < 300:
            raise reply.failure()
        return reply

    def _exchange(self, payload: bytes, headers: Mapping[str, str]) -> Reply:
        response = self._pool.urlopen(
            "POST",
            self._path,
            body=payload,
            headers=headers,
            timeout=self._socket_timeout,
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )
        try:
            body = gathered(iter(partial(response.read, CHUNK), b""), self._source)
        except BaseException:
            response.close()  # What is left unread must not reach the next call.
            raise
        finally:
            response.release_conn()
        return Reply(self._source, response.status, response.headers, body)

    def _failure(self, error: Exception) -> CallError:
        # urllib3 counts a refused connection as a kind of connect timeout.
        if type(error) is exceptions.ConnectTimeoutError:
            return no_connection(self._source, self._timeout)
        if isinstance(error, exceptions.ReadTimeoutError) or time.monotonic() >= DEADLINE.get():
            return timed_out(self._source, self._timeout)
        return connection_failure(self._source, error)


def _parsed(url: str, place: str) -> Url:
    try:
        return parse_url(url)
    except exceptions.LocationParseError:
        raise CallError(f"{place} has a host that cannot be read. Correct it.", systemic=True) from None


def _proxy_for(url: Url) -> Url | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme or "") or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc or ""):
        return None
    place = "the environment's proxy setting"
    return _parsed(resolved(proxy if "://" in proxy else f"http://{proxy}", place), place)


def _basic(url: Url, header: str) -> dict[str, str]:
    if not url.auth:
        return {}
    user, _, password = url.auth.partition(":")
    token = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    keep_secret(token)
    return {header: f"Basic {token}"}


def _pool(url: Url, proxy: Url | None) -> urllib3.HTTPConnectionPool:
    settings: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
    if url.scheme == "https":
        settings["ssl_context"] = _trust()
    manager = (
        urllib3.ProxyManager(
            proxy._replace(auth=None).url, proxy_headers=_basic(proxy, "Proxy-Authorization"), **settings
        )
        if proxy
        else urllib3.PoolManager(**settings)
    )
    manager.pool_classes_by_scheme = POOL_CLASSES
    return manager.connection_from_host(url.host, url.port, url.scheme)


def _trust() -> ssl.SSLContext:
    """Built once: urllib3 would read every trusted certificate again for each connection."""
    context = create_urllib3_context()
    context.load_default_certs()
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            context.load_verify_locations(path)  # OpenSSL passes over a bad file in silence.
        except OSError:
            message = f"`SSL_CERT_FILE` names {path}, which is no readable file of certificates. Correct it."
            raise CallError(message, systemic=True) from None
    return context
