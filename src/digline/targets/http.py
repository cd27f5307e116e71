"""`HttpTarget`: calls an application behind a URL, written in any language.

A call builds the JSON body (`templates`), expands the URL and headers (`endpoint`), posts it (`transport`),
and reads a `Response` out of the reply (`reply`), which may be a stream (`streams`). Cookies and carried
values pass from turn to turn in the case's `ConversationState`.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from digline._util.secrets import masking
from digline.calls.connections import ClientCache
from digline.calls.endpoint import DEFAULT_RETRIES, Seconds
from digline.calls.policy import call_directly
from digline.calls.traceparent import START_TRACE
from digline.core.calls import CallError
from digline.core.digest import digest, identifying_fields
from digline.core.errors import Problem, refuse_any
from digline.core.fields import WHOLE, Count, validate_fields
from digline.core.files import File
from digline.core.values import Message
from digline.run.case import Case, at_turn, get_conversation_state, hide_conversation_ids
from digline.run.response import Response
from digline.run.target import BuiltInTarget, Scalar, TargetFacts
from digline.run.usage import find_list_price
from digline.targets.ai_sdk_replies import join_reply, write_message
from digline.targets.endings import is_last
from digline.targets.endpoint import (
    Headers,
    Url,
    expand_variables,
    get_host_and_port,
    list_private_values,
    register_echoed_cookies,
    register_secrets,
    resolve_headers,
    strip_header_secrets,
    strip_url_secrets,
)
from digline.targets.model import fill_in_blanks
from digline.targets.reply import HttpReplyReader, read_response
from digline.targets.streams import BodyReader
from digline.targets.templates import Body, JsonTable, NotPlain, encode_json, raise_if_any, read_source

_MAX_CLIENTS = 8  # A fixture may start a new server for each case.


@dataclass(frozen=True, eq=False, repr=False)
class HttpTarget(HttpReplyReader, BuiltInTarget):
    """Posts each case as JSON, built from `body` or by `request`, and reads the reply or its stream."""

    url: Url
    _: KW_ONLY
    body: JsonTable | None = None
    request: Callable[[Case], Any] | None = None
    headers: Headers = field(default_factory=dict)
    timeout: Seconds = 30
    retries: Count = DEFAULT_RETRIES
    _body: Body = field(init=False, compare=False)
    _clients: ClientCache = field(
        init=False, compare=False, default_factory=lambda: ClientCache(_MAX_CLIENTS)
    )
    """The `HttpClient` for each URL that `url` has expanded to."""

    @property
    def _formerly_digested(self) -> dict[str, Any]:
        """Part of the stored identity of a custom check that holds this target."""
        return {"_body": ["Body", {}], "_routes": {}, "_routing": ["lock", {}], "_throttle": ["Throttle", {}]}

    def __post_init__(self) -> None:
        validate_fields(self)
        register_secrets(self.url, self.headers)
        object.__setattr__(self, "_body", Body(self.body or {}))
        refuse_any(self._find_problems(), type(self).__name__)

    def _find_problems(self) -> Iterator[Problem]:
        if self.body is None and self.request is None:
            yield Problem("`body` is missing. Add the table to post (or, in Python, `request`).", "body")
        if self.body is not None and self.request is not None:
            yield Problem("`body` and `request` both say what to post. Keep one.", "body")
        if self.body is not None:
            yield from self._body.find_problems(self.carry or {})
        yield from super()._find_problems()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({strip_url_secrets(self.url)!r})"

    @property
    def server(self) -> str:
        return get_host_and_port(self.url)

    def __call__(self, case: Case) -> Response:
        case = at_turn(case, case.history)
        attempt = self.prepare_attempt(case)
        url = expand_variables(self.url, "`url`")
        response: Response = call_directly(
            url, self.retries, attempt, get_conversation_state(case).is_stateful
        )
        return response

    def prepare_attempt(self, case: Case) -> Callable[[], Response]:
        """Builds the request for a case, and returns a function that posts it once."""
        client = self._get_client()
        headers = resolve_headers(self.headers)
        case = at_turn(case, case.history)  # A case that no run has passed in has no state yet.
        state = get_conversation_state(case)
        if len(case.history) > 1 and not self._body.sends_history:
            state.use()
        sent = self._build_payload(case)
        # Inside a JSON string, the backslash form of a lone surrogate is its JSON escape.
        payload = sent.encode("utf-8", "backslashreplace")
        ends_stream = partial(is_last, self.end_when or {})

        def attempt() -> Response:
            start_trace = START_TRACE.get()
            with masking(partial(list_private_values, state)), start_trace() as of_trace:
                kept = {name: value for name, value in headers.items() if name.lower() not in of_trace}
                reader = BodyReader(self.output_path or WHOLE, ends_stream, time.perf_counter())
                reply = client.post(payload, kept | of_trace, state, reader)
                response = read_response(self, reply, case, hide_conversation_ids(sent))
            register_echoed_cookies(state, response)
            if self.format == "ai-sdk" and reply.is_stream and not self.output_path:
                state.replies[len(case.history)] = join_reply(reply.events)
            return response

        return attempt

    def render_input(self, case: Case) -> str:
        return hide_conversation_ids(self._build_payload(at_turn(case, ())))

    def _build_payload(self, case: Case) -> str:
        build = self.request or self._body.build
        write: Callable[[Message], Any] = asdict
        if self.format == "ai-sdk":
            write = partial(write_message, case.history, get_conversation_state(case))
        elif self.format == "anthropic":  # That protocol has no empty message.
            case = at_turn(case, fill_in_blanks(case.history))
        try:
            return encode_json(build(case), write_message=write)
        except NotPlain as error:
            raise CallError(f"the body holds {error}, which JSON cannot carry. Pass plain data.") from None

    def _get_client(self) -> Any:
        """Returns the client for the URL as it expands now, building it on first use in a suite."""
        from digline.targets.transport import HttpClient  # urllib3 is slow to load.

        build = partial(HttpClient, self.url, self.timeout, self.headers)
        return self._clients.get(expand_variables(self.url, "`url`"), build)

    def preflight(self, cases: Sequence[Case]) -> None:
        """Fails unless the cases can be sent, the variables are set and something is listening."""
        raise_if_any(self.case_problems(cases))
        resolve_headers(self.headers)
        self._get_client().check_listening()
        if self.format and not (self.pricing or self.cost_path):
            find_list_price(self.format, "", None)  # Loads the list now, so that no timed call waits for it.

    def artifacts(self) -> tuple[Path, ...]:
        return ()

    @property
    def config(self) -> Mapping[str, Scalar]:
        """The configuration known without a call. What the application reports is in each response."""
        return {"base_url": get_host_and_port(self.url)}

    def facts(self) -> TargetFacts:
        paths = identifying_fields(self, HttpReplyReader)
        paths.pop("pricing", None)  # It has its own place in the facts.
        if not self.carry:
            paths.pop("carry", None)
        url = strip_url_secrets(self.url)
        headers = strip_header_secrets(self.headers)
        return TargetFacts(
            config=self.config,
            fingerprint=digest([[url, headers, self.body, read_source(self.request)], paths]),
            expect_config=self.expect_config,
            named_endpoint=True,
            declared_price=self.pricing.rates() if self.pricing else None,
            reports_cost=self._reports_cost,
        )

    @property
    def _reports_cost(self) -> bool | None:
        if self.cost_path or self.pricing:
            return True
        if self.format and (self.usage_path or not self.output_path):
            return None  # Whether a list price applies depends on the model that answers.
        return False

    @property
    def variables(self) -> frozenset[str]:
        return self._body.variables

    def case_problems(self, cases: Sequence[Case]) -> Iterable[str]:
        return [] if self.request else list(self._body.case_problems(cases))

    def file_problems(self, case: Case) -> Iterator[str]:
        if self.request:
            return
        for name, value in case.vars.items():
            if isinstance(value, File) and name not in self.variables:
                yield f"the body would never send `{value.name}`. Have it read `case.vars.{name}`."

    @property
    def keeps_own_deadline(self) -> bool:
        return True
