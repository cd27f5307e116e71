"""An application behind a URL, written in any language."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from digline.core.digest import digest
from digline.core.errors import CallError, Problem, refuse_any
from digline.core.fields import Count, conform, parameters
from digline.run.case import Case
from digline.run.response import Response
from digline.run.target import BuiltInTarget, Scalar, TargetFacts
from digline.targets.body import Body
from digline.targets.headers import Headers, filled, keep_header_secrets, without_keys
from digline.targets.identity import source_of
from digline.targets.needs import fail_on
from digline.targets.plain import JsonTable, NotPlain, to_json
from digline.targets.reading import ReplyLayout
from digline.targets.retry import Seconds, with_retries
from digline.targets.throttle import Throttle
from digline.targets.urls import Url, host_and_port, without_secrets
from digline.targets.variables import expanded

_KEPT_ROUTES = 8


@dataclass(frozen=True, eq=False, repr=False)
class HttpTarget(ReplyLayout, BuiltInTarget):
    """Posts each case as JSON, built from `body` or by `request`, and reads the reply by dotted paths."""

    url: Url
    _: KW_ONLY
    body: JsonTable | None = None
    request: Callable[[Case], Any] | None = None
    headers: Headers = field(default_factory=dict)
    timeout: Seconds = 30
    retries: Count = 2
    _body: Body = field(init=False)
    _routes: dict[str, Any] = field(init=False, default_factory=dict)
    _routing: Any = field(init=False, default_factory=threading.Lock)
    _throttle: Throttle = field(init=False, default_factory=Throttle)

    def __post_init__(self) -> None:
        conform(self)
        keep_header_secrets(self.headers)
        object.__setattr__(self, "_body", Body(self.body or {}))
        refuse_any(self._problems(), type(self).__name__)

    def _problems(self) -> Iterator[Problem]:
        if self.body is None and self.request is None:
            yield Problem("`body` is missing. Add the table to post (or, in Python, `request`).", "body")
        if self.body is not None and self.request is not None:
            yield Problem("`body` and `request` both say what to post. Keep one.", "body")
        yield from self._body.problems()
        yield from self._layout_problems()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({without_secrets(self.url)!r})"

    def __call__(self, case: Case) -> Response:
        route, headers = self._route(), filled(self.headers)
        sent = self._payload(case)
        # Inside a JSON string, the backslash form of a lone surrogate is its JSON escape.
        payload = sent.encode("utf-8", "backslashreplace")
        reply, elapsed_ms = with_retries(lambda: route.post(payload, headers), self.retries, self._throttle)
        return self._response(reply, sent, elapsed_ms)

    def _payload(self, case: Case) -> str:
        try:
            return to_json((self.request or self._body.build)(case))
        except NotPlain as error:
            raise CallError(f"the body holds {error}, which JSON cannot carry. Pass plain data.") from None

    def _route(self) -> Any:
        url = expanded(self.url, "`url`")
        if route := self._routes.get(url):
            return route
        from digline.targets.transport import Route

        with self._routing:
            if url not in self._routes:
                if len(self._routes) >= _KEPT_ROUTES:  # A fixture may start a new server for each case.
                    del self._routes[next(iter(self._routes))]
                self._routes[url] = Route(self.url, self.timeout, self.headers)
            return self._routes[url]

    def preflight(self, cases: Sequence[Case]) -> None:
        """Fail unless the cases can be asked, the variables are set and something is listening."""
        fail_on(self.case_problems(cases))
        filled(self.headers)
        self._route().knock()

    def artifacts(self) -> tuple[Path, ...]:
        return ()

    @property
    def config(self) -> Mapping[str, Scalar]:
        """What is known without asking. The application's own report is in each response."""
        return {"base_url": host_and_port(self.url)}

    def facts(self) -> TargetFacts:
        layout = {key: getattr(self, key) for key in parameters(ReplyLayout)}
        request = [without_secrets(self.url), without_keys(self.headers), self.body, source_of(self.request)]
        return TargetFacts(
            config=self.config,
            fingerprint=digest([request, layout]),
            expect_config=self.expect_config,
            named_endpoint=True,
            reports_cost=self.cost_path is not None,
        )

    @property
    def variables(self) -> frozenset[str]:
        return self._body.variables

    def case_problems(self, cases: Sequence[Case]) -> Iterable[str]:
        return [] if self.request else list(self._body.case_problems(cases))

    @property
    def keeps_own_deadline(self) -> bool:
        return True
