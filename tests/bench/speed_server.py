"""The endpoint that `speed.py` calls. It listens on loopback, prints its port, and serves until it is killed.

One event loop holds all the connections, so that hundreds of calls in flight cost it next to nothing.
"""

import argparse
import asyncio
import contextlib
import json
import math
from http import HTTPStatus


class Endpoint:
    def __init__(self, latency, refuse_above, queue_above):
        self._latency = latency
        self._refuse_above = refuse_above
        self._slots = asyncio.Semaphore(queue_above) if queue_above else contextlib.nullcontext()
        self._in_flight = 0

    async def serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.partition(b"content-length:")[2].split()[0])
                status, reply = await self._answer(json.loads(await reader.readexactly(length)))
                body = json.dumps(reply)
                writer.write(
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                await writer.drain()

    async def _answer(self, request):
        if self._in_flight >= self._refuse_above:
            return HTTPStatus.TOO_MANY_REQUESTS, {"error": "too many requests"}
        self._in_flight += 1
        async with self._slots:
            await asyncio.sleep(self._latency)
        self._in_flight -= 1
        return HTTPStatus.OK, {"answer": f"Order {request['number']} ships on Monday. Thanks for waiting."}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("latency", type=float, help="seconds a call")
    parser.add_argument("--refuse-above", type=int, default=math.inf, help="answer 429, with no Retry-After")
    parser.add_argument("--queue-above", type=int, help="make further calls wait their turn")
    endpoint = Endpoint(**vars(parser.parse_args()))
    async with await asyncio.start_server(endpoint.serve, "127.0.0.1", 0, backlog=1024) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
