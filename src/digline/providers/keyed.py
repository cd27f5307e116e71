"""Calls through the `anthropic` and `openai` SDKs, which are built alike."""

import json
import os
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any, ClassVar

from digline.core.errors import CallError, Problem, explain
from digline.core.fields import Mismatch, Takes
from digline.providers.clients import imported, shared_client
from digline.providers.wire import completion_from
from digline.targets.completion import Completion
from digline.targets.credentials import keep_key
from digline.targets.model import ModelCaller
from digline.targets.network import CONNECT_TIMEOUT, connection_failure, no_connection, timed_out
from digline.targets.reply import Reply, excerpt, gathered


def _read_key(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Mismatch(
            "empty text" if isinstance(value, str) else f"a value of type `{type(value).__name__}`"
        )
    keep_key(value)
    return value.strip()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KeyedModel(ModelCaller):
    CLIENT_CLASS: ClassVar[str]
    KEY_VARIABLES: ClassVar[Mapping[str, str]]
    """Each variable that can hold the key, with the client's parameter for it."""

    api_key: Annotated[str, Takes("text", _read_key)] | None = None

    @property
    @abstractmethod
    def _resource(self) -> str:
        """The client's attribute whose `create` is called."""

    def _problems(self) -> Iterator[Problem]:
        yield from super()._problems()
        if self.client is not None and self.api_key:
            yield Problem("a `client` has its own key. Remove `api_key`, or the client.", "api_key")

    def connect(self) -> Any:
        if self.client is not None:
            return self.client
        endpoint = self.endpoint()
        settings = (endpoint, self.api_key, self.timeout, self._resource)
        return shared_client(f"{self.PROVIDER.upper()}_", settings, lambda: self._new_client(endpoint))

    def _new_client(self, endpoint: str | None) -> Any:
        sdk = imported(self.PROVIDER)
        key = self._key()
        timeout = sdk.Timeout(self.timeout, connect=min(self.timeout, CONNECT_TIMEOUT))
        try:
            http = sdk.DefaultHttpxClient(follow_redirects=False)
        except (OSError, ValueError, ImportError) as error:
            message = f"the proxy or certificate variables cannot be used: {excerpt(explain(error))}"
            raise CallError(message, systemic=True) from None
        try:
            client = getattr(sdk, self.CLIENT_CLASS)(
                **key, base_url=endpoint, timeout=timeout, max_retries=0, http_client=http
            )
        except getattr(sdk, f"{self.CLIENT_CLASS}Error") as error:
            raise self._no_key() from error
        if not key and not getattr(client, "credentials", None):
            raise self._no_key()
        weakref.finalize(client, http.close)
        # The SDK imports a resource when it is first touched, which must not count as a call's latency.
        attrgetter(f"{self._resource}.with_streaming_response")(client)
        return client

    def _key(self) -> dict[str, str]:
        """Read here, not by the SDK, to drop a pasted line break and to mask the key."""
        candidates = [("`api_key`", "api_key", self.api_key or "")]
        candidates += [
            (f"`{name}`", each, os.environ.get(name, "")) for name, each in self.KEY_VARIABLES.items()
        ]
        for place, parameter, value in candidates:
            if key := value.strip():
                keep_key(key)
                if not (key.isascii() and key.isprintable()):
                    raise CallError(f"{place} holds characters that no key has. Set it again.", systemic=True)
                return {parameter: key}
        return {}

    def _no_key(self) -> CallError:
        anything = " (any text, for a server that checks none)" if self.endpoint() else ""
        variable = next(iter(self.KEY_VARIABLES))
        return CallError(f"{self.coordinate} needs a key: set `{variable}`{anything}.", systemic=True)

    def _create(
        self, arguments: Mapping[str, Any], read: Callable[[Mapping[str, Any]], Completion]
    ) -> Completion:
        source = self._source()
        try:
            reply = (
                self._post(source, arguments) if self.client is None else self._delegate(source, arguments)
            )
        except Exception as error:
            if failure := self._failure(source, error):
                raise failure from None
            raise
        return completion_from(reply.json(), read, reply)

    def _post(self, source: str, arguments: Mapping[str, Any]) -> Reply:
        """Reads the body itself, since the SDK sets no limit on its size or on the time it takes."""
        deadline = time.monotonic() + self.timeout

        def in_time(chunks: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                if time.monotonic() > deadline:
                    raise timed_out(source, self.timeout)
                yield chunk

        with attrgetter(self._resource)(self.connect()).with_streaming_response.create(
            **arguments
        ) as response:
            body = gathered(in_time(response.iter_bytes()), source)
            return Reply(source, response.status_code, response.headers, body)

    def _delegate(self, source: str, arguments: Mapping[str, Any]) -> Reply:
        """The author's client may be a stand-in that has `create` and nothing else."""
        client = self.client
        if isinstance(key := getattr(client, "api_key", None), str):
            keep_key(key)
        if isinstance(getattr(client, "max_retries", None), int) and client.max_retries:
            client = client.with_options(max_retries=0)
        result = attrgetter(self._resource)(client).create(**arguments)
        text = result if isinstance(result, str) else json.dumps(result, default=_fields)
        return Reply(source, 200, {}, text.encode("utf-8", "replace"))

    def _failure(self, source: str, error: Exception) -> CallError | None:
        """By class name, since a stand-in needs no SDK and a body is read through the SDK's HTTP library."""
        kinds = {kind.__name__ for each in (error, error.__cause__) for kind in type(each).__mro__}
        if "APIStatusError" in kinds and (response := getattr(error, "response", None)) is not None:
            return Reply(source, response.status_code, response.headers, response.content).failure(
                from_model=True
            )
        if "ConnectTimeout" in kinds:
            return no_connection(source, min(self.timeout, CONNECT_TIMEOUT))
        if kinds & {"APITimeoutError", "TimeoutException"}:
            return timed_out(source, self.timeout)
        if kinds & {"APIConnectionError", "RequestError", "JSONDecodeError"}:
            return connection_failure(source, error)
        if f"{self.CLIENT_CLASS}Error" in kinds:
            return CallError(f"{source} could not be called: {excerpt(explain(error))}", systemic=True)
        return None


def _fields(value: Any) -> dict[str, Any]:
    """Of an SDK's model or a stand-in's object."""
    names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
    return {name: getattr(value, name) for name in names if not name.startswith("_")}
