"""Reads the answer of a function that streams it: a generator, or any iterator of text, plain or `async`.

The pieces are joined into a `Response` that has the time to the first of them. A stream may end with a
`Response` of its own, to report usage or tool calls. Any other piece, and any exception, fails the call, so
an answer that broke off is never judged.
"""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from digline.calls.deadline import CLOCK, DeadlineExceeded
from digline.core.calls import CallError
from digline.run.response import Response

# A stream is stopped here only after the caller's alarm was due, which would otherwise interrupt its closing.
_GRACE_SECONDS = 0.05


def _get_output(value: object) -> Any:
    return value.output if isinstance(value, Response) else value


def is_plain_stream(value: object) -> bool:
    return isinstance(_get_output(value), Iterator)


def may_stream(value: object) -> bool:
    """Tells whether what a function returned is a stream, or may be one once it is awaited."""
    return isinstance(value, Awaitable) or isinstance(_get_output(value), Iterator | AsyncIterable)


class StreamReader:
    """Collects the pieces of one call's answer, which must end so many `seconds` after it `started`.

    `question` gives the input of an answer that came with no `Response`. `watch` is entered on the loop's
    thread, where an `async` function's code starts.
    """

    def __init__(
        self,
        started: float,
        seconds: float,
        question: Callable[[], str | None],
        watch: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._started = started
        self._seconds = seconds
        self._question = question
        self._watch = watch
        self._pieces: list[str] = []
        self._first_token_ms: float | None = None
        self._final: Response | None = None

    def read(self, value: Any) -> Any:
        """Given a value that `may_stream`, returns it with its stream read, or an awaitable of that."""
        if is_plain_stream(value):
            return self._read_plain(value)
        return self._read_async(value)

    def check_deadline(self, grace: float = 0) -> float:
        """Returns the seconds that are left. Raises `DeadlineExceeded`."""
        left = self._seconds + grace - (CLOCK.now() - self._started)
        if left <= 0:
            raise DeadlineExceeded
        return left

    def _read_plain(self, value: Any) -> Response:
        stream = _get_output(value)
        try:
            while True:
                self._add(next(stream))
        except StopIteration as end:
            if isinstance(end.value, Response):
                self._add(end.value)
            elif end.value is not None:
                raise CallError(
                    "the target's generator returned a value that is no part of its answer. Yield it instead."
                ) from None
        finally:
            if close := getattr(stream, "close", None):
                close()
        return self._build_response(value)

    async def _read_async(self, value: Any) -> Any:
        with self._watch():
            if isinstance(value, Awaitable):
                value = await value
            stream = _get_output(value)
            if not isinstance(stream, AsyncIterable):
                return value
            try:
                async for piece in stream:
                    self._add(piece)
            finally:
                close = getattr(stream, "aclose", None) or getattr(stream, "close", None)
                if close and inspect.isawaitable(closing := close()):
                    await closing
        return self._build_response(value)

    def _add(self, piece: object) -> None:
        # Nothing else stops an endless stream on a thread that was abandoned, or one that never awaits.
        self.check_deadline(_GRACE_SECONDS)
        if self._final is not None:
            raise CallError("the target's stream went on after a `Response`. Yield only one, and last.")
        if isinstance(piece, Response):
            self._final = piece
        elif isinstance(piece, str):
            if piece and self._first_token_ms is None:
                self._first_token_ms = round((CLOCK.now() - self._started) * 1000, 3)
            self._pieces.append(piece)
        else:
            what = "None" if piece is None else f"of type `{type(piece).__name__}`"
            raise CallError(
                f"piece {len(self._pieces) + 1} of the target's stream is {what}, not text. "
                'Yield the text of each chunk, or "" for one that has none.'
            )

    def _build_response(self, returned: object) -> Response:
        self.check_deadline()  # A generator may have caught the deadline's exception and ended early.
        text = "".join(self._pieces)
        response = self._final
        if isinstance(returned, Response):
            if response is not None:
                raise CallError("the target's stream is inside a `Response` and yields another. Keep one.")
            response = replace(returned, output=text)
        elif response is None:
            response = Response(text, self._question())
        elif response.output is None or (isinstance(response.output, str) and not response.output):
            response = replace(response, output=text)
        elif isinstance(response.output, str) and text and response.output != text:
            raise CallError(
                "the `Response` that ends the target's stream has other text than the pieces before it. "
                "Give it None as its output."
            )
        if response.first_token_ms is None:
            return replace(response, first_token_ms=self._first_token_ms)
        return response
