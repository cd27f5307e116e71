"""What the providers share in using a vendor's SDK: importing it, caching clients and formatting requests.

An SDK is imported at the first call, never when a suite loads. Its own retries are turned off, so that
`digline.calls.policy` decides alone, and its exceptions are translated to the same errors as an HTTP
target's.
"""

import importlib
import json
import os
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from operator import attrgetter
from typing import Annotated, Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

from digline.calls.connections import ClientCache
from digline.core.calls import CallError, explain
from digline.core.errors import Problem
from digline.core.fields import FieldType, Mismatch
from digline.core.files import File
from digline.targets.endpoint import describe_url, register_key
from digline.targets.http_errors import (
    HttpReply,
    excerpt,
    limit_size,
    make_timeout_error,
    translate_connection_error,
)
from digline.targets.model import (
    Completion,
    CompletionReader,
    ModelCaller,
    ModelRequest,
    expecting_model_reply,
)

_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_")

# Exceptions are matched by name: a fake client needs no SDK installed, and reading a body raises those of the
# SDK's HTTP library.
_CONNECT_TIMEOUTS = {"ConnectTimeout", "ConnectTimeoutError"}
_TIMEOUTS = {"APITimeoutError", "TimeoutException", "ReadTimeoutError"}
_BROKEN_HTTPX = {"APIConnectionError", "RequestError", "JSONDecodeError"}
_BROKEN_BOTOCORE = {"ConnectionError", "HTTPClientError", "IncompleteReadError"}
_SDK_ERRORS = {"AnthropicError", "OpenAIError", "BotoCoreError"}
_CONNECT_SECONDS = 10.0

_clients = ClientCache(size=32)


def import_sdk(sdk: str) -> Any:
    """Imports an SDK, or raises a `CallError` that says what to install."""
    try:
        return importlib.import_module(sdk)
    except ImportError as error:
        needed = sdk
        if not find_spec("genai_prices"):
            needed += " genai-prices"
        state = "is not installed" if error.name == sdk else f"cannot be imported ({error})"
        raise CallError(f"the `{sdk}` library {state}: run `pip install {needed}`.", systemic=True) from None


def drop_unset(**values: Any) -> dict[str, Any]:
    """Returns the arguments that are not None or empty: a model may reject a parameter it does not have."""
    return {key: value for key, value in values.items() if value not in (None, (), [], {}, "")}


def merge_fields(extra: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of `extra_body`, with each table among them joined to digline's of that name.

    Otherwise `text.verbosity` would replace the table that holds the response schema. A table that names a
    `type` is complete as it is, since digline's keys may belong to another type.
    """
    merged = dict(extra)
    for key, table in extra.items():
        if isinstance(table, Mapping) and "type" not in table and isinstance(own.get(key), Mapping):
            merged[key] = {**own[key], **table}
    return merged


def format_messages(request: ModelRequest, format_part: Callable[[str | File], Any]) -> list[dict[str, Any]]:
    """A message with no file stays plain text, which every compatible server takes."""
    formatted = []
    for message, parts in zip(request.messages, request.parts(), strict=True):
        content: object = [format_part(part) for part in parts]
        if len(parts) == 1 and isinstance(parts[0], str):
            content = escape_surrogates(parts[0])
        formatted.append({"role": message.role, "content": content})
    return formatted


def escape_surrogates(text: str | None) -> str:
    """Replaces each lone surrogate by its backslash escape, since no SDK can encode one."""
    return (text or "").encode("utf-8", "backslashreplace").decode()


def _read_key(value: object) -> str:
    if not isinstance(value, str):
        raise Mismatch(f"a value of type `{type(value).__name__}`")
    if not value.strip():
        raise Mismatch("empty text")
    register_key(value)
    return value.strip()


class SdkCaller(ModelCaller):
    """Calls a model through a vendor's SDK, or through the `client` that it was given."""

    TRUST_VARIABLE: ClassVar[str] = "SSL_CERT_FILE"

    @abstractmethod
    def _list_client_settings(self) -> Hashable:
        """Returns what, beside the endpoint and the timeout, its client is built from."""

    @abstractmethod
    def _build_client(self, endpoint: str | None) -> Any: ...

    def connect(self) -> Any:
        """Clients are slow to build and hold the connections, so callers with the same settings share one.

        Those include the environment: a fixture may change it between suites, and an SDK reads it only once.
        """
        if self.client is not None:
            return self.client
        endpoint = self.endpoint()
        # All of a vendor's variables start alike.
        prefixes = (self.BASE_URL_VARIABLES[0].partition("_")[0] + "_", *_NETWORK_VARIABLES)
        variables = tuple((name, os.getenv(name)) for name in os.environ if name.upper().startswith(prefixes))
        key = (self.PROVIDER, endpoint, self.timeout, self._list_client_settings(), variables)
        return _clients.get(key, lambda: self._build_client(endpoint))

    @property
    def _connect_timeout(self) -> float:
        """Shorter than `timeout`, which has to allow for replies that take minutes."""
        return min(self.timeout, _CONNECT_SECONDS)

    def _describe_source(self) -> str:
        """Names the model and its endpoint, for messages."""
        if url := self.endpoint():
            return f"{self.coordinate} at {describe_url(self.base_url or url, url)}"
        return self.coordinate

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            kinds = {cls.__name__ for cls in type(error).__mro__ + type(error.__cause__).__mro__}
            if translated := self._translate_error(error, kinds):
                raise translated from None
            raise

    def _translate_error(self, error: Any, kinds: set[str]) -> CallError | None:
        """Returns the `CallError` for an exception whose classes, or its cause's, have these names."""
        source = self._describe_source()
        if "APIStatusError" in kinds and (response := getattr(error, "response", None)) is not None:
            reply = HttpReply(source, response.status_code, response.headers, response.content)
            return reply.to_error(from_model=True)
        if kinds & _CONNECT_TIMEOUTS:
            return make_timeout_error(source, self._connect_timeout, connecting=True)
        if kinds & _TIMEOUTS:
            return make_timeout_error(source, self.timeout)
        if kinds & (_BROKEN_HTTPX | _BROKEN_BOTOCORE):
            return translate_connection_error(source, error, self.TRUST_VARIABLE)
        if kinds & _SDK_ERRORS:
            return CallError(f"{source} could not be called: {excerpt(explain(error))}", systemic=True)
        return None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ApiKeyCaller(SdkCaller):
    """Calls a model through the `anthropic` or `openai` SDK, which have the same design."""

    CLIENT_CLASS: ClassVar[str]
    """In lower case, it is also the name of the SDK."""
    KEY_VARIABLES: ClassVar[Mapping[str, str]]
    """Each variable that can hold the key, with the client's parameter for it."""

    api_key: Annotated[str, FieldType("text", _read_key)] | None = None

    @property
    @abstractmethod
    def _resource(self) -> str:
        """The client's attribute whose `create` is called."""

    def _find_problems(self) -> Iterator[Problem]:
        yield from super()._find_problems()
        if self.client is not None and self.api_key:
            yield Problem("a `client` has its own key. Remove `api_key`, or the client.", "api_key")

    def _list_client_settings(self) -> Hashable:
        return (self.api_key, *map(os.getenv, self.KEY_VARIABLES), self._resource)

    def _build_client(self, endpoint: str | None) -> Any:
        sdk = import_sdk(self.CLIENT_CLASS.lower())
        key = self._find_key()
        timeout = sdk.Timeout(self.timeout, connect=self._connect_timeout)
        try:
            http = sdk.DefaultHttpxClient(follow_redirects=False)
        except (OSError, ValueError, ImportError) as error:
            message = f"the proxy or certificate variables cannot be used: {excerpt(explain(error))}"
            raise CallError(message, systemic=True) from None
        address = self._build_address_arguments(endpoint, key) if endpoint else {}
        client_class = getattr(sdk, self.CLIENT_CLASS)
        try:
            client = self._make_client(
                client_class, **key, **address, timeout=timeout, max_retries=0, http_client=http
            )
        except getattr(sdk, f"{self.CLIENT_CLASS}Error") as error:
            raise self._make_no_key_error() from error
        if not key and not getattr(client, "credentials", None):
            raise self._make_no_key_error()
        weakref.finalize(client, http.close)
        # The SDK imports a resource when it is first touched, which must not count as a call's latency.
        attrgetter(f"{self._resource}.with_streaming_response")(client)
        return client

    def _make_client(self, client_class: type, **arguments: Any) -> Any:
        return client_class(**arguments)

    def _build_address_arguments(self, endpoint: str, key: Mapping[str, str]) -> dict[str, Any]:
        """Returns the client's arguments for a base URL. The SDK would append its path to a query."""
        url = urlsplit(endpoint)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        headers = {}
        if "api-version" in query and "api_key" in key:
            headers["api-key"] = key["api_key"]  # Azure's versioned endpoints take it there.
        base_url = url._replace(query="", fragment="").geturl()
        return drop_unset(base_url=base_url, default_query=query, default_headers=headers)

    def _find_key(self) -> dict[str, str]:
        """Returns the key as an argument for the client, or nothing if no key is set.

        It is read here, not by the SDK, to strip a pasted line break and to have the key masked.
        """
        candidates = [("`api_key`", "api_key", self.api_key or "")]
        for variable, parameter in self.KEY_VARIABLES.items():
            candidates.append((f"`{variable}`", parameter, os.getenv(variable, "")))
        for place, parameter, value in candidates:
            if key := value.strip():
                register_key(key)
                if not (key.isascii() and key.isprintable()):
                    raise CallError(f"{place} holds characters that no key has. Set it again.", systemic=True)
                return {parameter: key}
        return {}

    def _make_no_key_error(self, *, is_checked: bool = False) -> CallError:
        message = f"{self.coordinate} needs a key: set `{next(iter(self.KEY_VARIABLES))}`"
        if self.endpoint() and not is_checked:
            message += " (any text, for a server that checks none)"
        return CallError(f"{message}.", systemic=True)

    def _create(self, arguments: Mapping[str, Any], read: CompletionReader) -> Completion:
        """Calls the SDK's `create` with these arguments, and turns the JSON into a completion by `read`."""
        source = self._describe_source()
        post = self._post if self.client is None else self._post_with_given_client
        if extra := arguments.get("extra_body"):
            arguments = {**arguments, "extra_body": merge_fields(extra, arguments)}
        with self._translating_errors():
            reply = post(source, arguments)
        data = reply.json()
        if failure := reply.find_inner_error(data):
            raise failure
        with expecting_model_reply(reply):
            return read(data)

    def _post(self, source: str, arguments: Mapping[str, Any]) -> HttpReply:
        """Sends the request and reads the raw body, since the SDK limits neither its size nor its time."""
        deadline = time.monotonic() + self.timeout
        body = bytearray()
        resource = attrgetter(self._resource)(self.connect())
        with resource.with_streaming_response.create(**arguments) as response:
            for chunk in limit_size(source, response.iter_bytes()):
                if time.monotonic() > deadline:
                    raise make_timeout_error(source, self.timeout)
                body += chunk
            return HttpReply(source, response.status_code, response.headers, bytes(body))

    def _post_with_given_client(self, source: str, arguments: Mapping[str, Any]) -> HttpReply:
        """Sends the request through `client`, which may be a fake that has `create` and nothing else."""
        client = self.client
        if isinstance(key := getattr(client, "api_key", None), str):
            register_key(key)
        if isinstance(getattr(client, "max_retries", None), int) and client.max_retries:
            client = client.with_options(max_retries=0)
        result = attrgetter(self._resource)(client).create(**arguments)
        if not isinstance(result, str):
            result = json.dumps(result, default=_get_public_fields)
        return HttpReply(source, 200, {}, result.encode("utf-8", "replace"))


def _get_public_fields(value: Any) -> dict[str, Any]:
    """Returns the attributes of an SDK's result object, or a fake's, for `json.dumps`."""
    names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
    fields = {name: getattr(value, name) for name in names if not name.startswith("_")}
    # pydantic keeps apart the fields that the SDK does not declare, such as a gateway's `error`.
    fields |= getattr(value, "__pydantic_extra__", None) or {}
    return {name: field for name, field in fields.items() if field is not None}
