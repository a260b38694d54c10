"""An HTTP proxy on loopback that delays and throttles reads by a known profile. It shares no code with chunkbench."""

from __future__ import annotations

import asyncio
import contextlib
import math
import multiprocessing
import random
import re
import selectors
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

# A reply is sent in slices that take about this long.
SLICE_S = 0.004
# No request waits longer.
LONGEST_WAIT_S = 1.0


@dataclass
class Profile:
    """What the proxy does to a read. Bandwidths are in bytes a second."""

    latency_s: float
    p95_s: float
    bandwidth: float
    total: float
    # Whether a write, too, takes the latency and its bytes' time.
    shapes_writes: bool = False
    # Seeds the latencies.
    seed: int = 0

    def draw_latency(self, draws: random.Random) -> float:
        """Returns one latency. The tail follows a power law, which is not the curve that a written link has."""
        remaining = 1 - draws.random()
        # This power of 2 * remaining is 1 at the median, and p95 / median at the 95th percentile.
        ratio = self.p95_s / self.latency_s
        return min(self.latency_s * math.pow(2 * remaining, -math.log10(ratio)), LONGEST_WAIT_S)


async def read_message(stream: asyncio.StreamReader, has_body: bool = True) -> tuple[bytes, bytes]:
    """Returns the head and the body of the next request or reply. A chunked body keeps its framing."""
    head = await stream.readuntil(b"\r\n\r\n")
    if has_body and re.search(rb"(?i)\r\ntransfer-encoding: *chunked", head):
        return head, await stream.readuntil(b"\r\n0\r\n\r\n")
    length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return head, await stream.readexactly(int(length[1]) if length and has_body else 0)


class Shaper:
    """Serves all connections, which share the total bandwidth."""

    def __init__(self, profile: Profile, upstream_port: int) -> None:
        self.profile = profile
        self.upstream_port = upstream_port
        self.draws = random.Random(profile.seed)
        # The moment until which the slices that were taken on use all of the total.
        self.busy_until = 0.0

    async def send_slowly(self, client: asyncio.StreamWriter, head: bytes, body: bytes, ready_at: float) -> None:
        """Sends a reply whose first byte is due at the moment `ready_at`."""
        now = asyncio.get_running_loop().time
        await asyncio.sleep(ready_at - now())
        client.write(head)
        step = int(SLICE_S * self.profile.bandwidth)
        for start in range(0, len(body), step):
            piece = memoryview(body)[start : start + step]
            self.busy_until = max(self.busy_until, ready_at) + len(piece) / self.profile.total
            ready_at = max(self.busy_until, ready_at + len(piece) / self.profile.bandwidth)
            await asyncio.sleep(ready_at - now())
            client.write(piece)

    async def wait_for_upload(self, size: int, ready_at: float) -> None:
        """Waits until the link would have carried a request's body, from the moment `ready_at` on."""
        self.busy_until = max(self.busy_until, ready_at) + size / self.profile.total
        done_at = max(self.busy_until, ready_at + size / self.profile.bandwidth)
        await asyncio.sleep(done_at - asyncio.get_running_loop().time())

    async def serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        """Passes one connection's requests on. The server answers while the latency passes."""
        replies, server = await asyncio.open_connection("127.0.0.1", self.upstream_port, limit=2**26)
        client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                request, content = await read_message(requests)
                ready_at = asyncio.get_running_loop().time() + self.profile.draw_latency(self.draws)
                server.write(request + content)
                head, body = await read_message(replies, has_body=not request.startswith(b"HEAD"))
                if request.startswith((b"GET", b"HEAD")):
                    await self.send_slowly(client, head, body, ready_at)
                else:
                    if self.profile.shapes_writes:
                        await self.wait_for_upload(len(content), ready_at)
                    client.write(head + body)
                await client.drain()
        server.close()
        client.close()


def serve_forever(listener: socket.socket, profile: Profile, upstream_port: int) -> None:
    async def serve() -> None:
        server = await asyncio.start_server(Shaper(profile, upstream_port).serve, sock=listener, backlog=256)
        await server.serve_forever()

    # `select` wakes within microseconds, where the default would round each wait up to a millisecond.
    asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(serve())


@contextlib.contextmanager
def in_front_of(endpoint: str, profile: Profile) -> Iterator[str]:
    """Runs the proxy in a process of its own, in front of a server on loopback. Yields the proxy's endpoint."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, profile, urlsplit(endpoint).port)
        process = multiprocessing.Process(target=serve_forever, args=arguments, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
