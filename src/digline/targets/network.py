"""What a failed connection means, whichever HTTP library reported it."""

import errno
import socket
import ssl
from collections.abc import Iterator

from digline.core.errors import CallError, explain
from digline.targets.reply import excerpt
from digline.targets.retry import TransientError

CONNECT_TIMEOUT = 10.0
"""Seconds, for a provider, whose replies may take minutes."""

_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH)
_CUT_SHORT = (ssl.SSLEOFError, ssl.SSLZeroReturnError)


def timed_out(source: str, seconds: float) -> CallError:
    """Not retried: the call may still be running, and may be billed."""
    return CallError(
        f"{source} gave no whole reply within {seconds:g} s. If it needs longer, raise `timeout`."
    )


def no_connection(source: str, seconds: float) -> CallError:
    return _unreachable(source, f"it accepted no connection within {seconds:g} s")


def _unreachable(source: str, why: str) -> TransientError:
    return TransientError(f"cannot reach {source}: {why}.", systemic=True)


def connection_failure(source: str, error: BaseException) -> CallError:
    causes = list(_causes(error))
    for cause in causes:
        if failure := _recognised(source, cause):
            return failure
    return TransientError(f"the connection to {source} broke: {excerpt(explain(causes[-1]))}.")


def _recognised(source: str, cause: BaseException) -> CallError | None:
    if isinstance(cause, ConnectionRefusedError):
        return _unreachable(source, "nothing is listening there. Start the service, or correct the URL")
    if isinstance(cause, socket.gaierror):
        return _unreachable(source, "the host's name is not known. Check the URL")
    if isinstance(cause, ssl.SSLCertVerificationError):
        message = (
            f"the certificate of {source} is not trusted: {cause.verify_message}. "
            "For a private authority, name its certificate in `SSL_CERT_FILE`."
        )
        return CallError(message, systemic=True)
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, _CUT_SHORT):
        return _unreachable(source, f"TLS failed ({cause.reason}). Check that it speaks https")
    if isinstance(cause, OSError) and (cause.errno in _NO_ROUTE or "Tunnel connection failed" in str(cause)):
        return _unreachable(source, excerpt(str(cause)))
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        wrapped = (each for each in error.args if isinstance(each, BaseException))
        error = error.__cause__ or next(wrapped, None) or error.__context__
