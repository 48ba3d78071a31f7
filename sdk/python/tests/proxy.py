"""A TCP proxy that loses connections on demand."""

import asyncio
import re
from contextlib import suppress
from typing import Self

from gateway import Gateway

BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: 4\r\n\r\nnope"


class Proxy:
    def __init__(self, gateway: Gateway, prefix: str = "") -> None:
        self.gateway = gateway
        self._is_down = False
        self.refused = asyncio.Event()
        self.connections = 0
        self._losing: set[tuple[asyncio.StreamWriter, str]] = set()
        self.lost = asyncio.Event()
        # Each connection is cut once it has brought the client this much.
        self.cut_after_bytes: int | None = None
        # The next reply, on whichever connection, is lost with that connection.
        self.drops_reply = False
        self._prefix = prefix
        self._writers: set[asyncio.StreamWriter] = set()
        self._relays: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port: int = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}{self._prefix}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.cut()
        await asyncio.gather(*self._relays)

    def lose(self, direction: str) -> None:
        """The connections that are open now throw away their "requests" or "replies"."""
        self._losing |= {(writer, direction) for writer in self._writers}
        self.lost.clear()

    def refuse(self, is_down: bool) -> None:
        """While it is down, new connections get a 502."""
        self._is_down = is_down
        self.refused.clear()

    def cut(self) -> None:
        while self._writers:
            self._writers.pop().transport.abort()

    async def go_down(self) -> None:
        """Returns once a client has tried to come back, and so knows that it was cut off."""
        self.refuse(True)
        self.cut()
        await self.refused.wait()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        self._relays.add(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            head = await client.readuntil(b"\r\n\r\n")
            try:
                if self._is_down:
                    raise ConnectionRefusedError
                server, to_server = await asyncio.open_connection("127.0.0.1", self.gateway.port)
            except OSError:
                to_client.write(BAD_GATEWAY)
                self.refused.set()
            else:
                self.connections += 1
                self._writers.add(to_server)
                to_server.write(self._without_prefix(head))
                await asyncio.gather(
                    self._copy(client, to_server, "requests", None),
                    self._copy(server, to_client, "replies", self.cut_after_bytes),
                )
        to_client.close()

    def _without_prefix(self, data: bytes) -> bytes:
        """A connection can carry many requests. Other data is left as it is."""
        if not (line := re.match(rb"(GET|POST|PUT|PATCH|DELETE) (/\S*)", data)):
            return data
        assert line[2].startswith(f"{self._prefix}/v1/".encode())
        return data.replace(self._prefix.encode(), b"", 1)

    async def _copy(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        direction: str,
        bytes_left: int | None,
    ) -> None:
        with suppress(OSError):
            while bytes_left != 0 and (data := await reader.read(bytes_left or 1 << 20)):
                if (writer, direction) in self._losing:
                    self.lost.set()
                    continue
                if direction == "replies" and self.drops_reply:
                    self.drops_reply = False
                    break
                writer.write(self._without_prefix(data) if direction == "requests" else data)
                await writer.drain()
                bytes_left = bytes_left and bytes_left - len(data)
        writer.close()
