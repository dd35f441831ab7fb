"""A websocket server that greets each client with metadata, and answers each of its messages."""

import asyncio
import contextlib
import http
import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from agents.settings import InputError
from experiments.serving import messages

# One connection's policy: an observation to an answer. It raises `InputError` for a bad one.
Infer = Callable[[dict[str, Any]], dict[str, Any]]

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def reserved(host: str, port: int) -> Iterator[socket.socket]:
    """A socket with this address. It refuses clients until it is served."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        # Without this, a server cannot be restarted for a minute.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            listener.bind((host, port))
        except OSError as error:
            raise InputError(
                f"Cannot listen at {host}, port {port}: {error.strerror}. "
                "Choose another --port or --host."
            ) from error
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            _log.warning("Whoever can reach this address can use the policy: there is no login.")
        yield listener


async def run(
    listener: socket.socket, connect: Callable[[], Infer], metadata: dict[str, Any], max_bytes: int
) -> None:
    """Serves until it is cancelled. `connect` makes the policy of each new connection."""

    async def converse(connection: ServerConnection) -> None:
        client = "{}:{}".format(*connection.remote_address)
        _log.info(f"{client} has connected.")
        infer, ending = await asyncio.to_thread(connect), "has left"
        try:
            await connection.send(messages.pack(metadata | {"max_message_bytes": max_bytes}))
            async for data in connection:
                # In a thread, so that a slow policy holds up no other connection's pings.
                await connection.send(await asyncio.to_thread(_answer, infer, data, client))
        except ConnectionClosed as error:
            if error.sent and error.sent.code == CloseCode.MESSAGE_TOO_BIG:
                ending = "sent more than --max_message_megabytes, and was disconnected"
        _log.info(f"{client} {ending}.")

    async with serve(
        converse,
        sock=listener,
        # A web page may reach a server on loopback, but its browser always names its origin.
        origins=[None],
        compression=None,
        process_request=_health,
        max_size=max_bytes,
        max_queue=1,
    ):
        host, port = listener.getsockname()[:2]
        print(f"Listening at ws://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        await asyncio.Future()


def _answer(infer: Infer, data: bytes | str, client: str) -> bytes | str:
    """openpi's client raises an answer that is text as an error."""
    try:
        observation = messages.unpack(data)
        start = time.perf_counter()
        answer = infer(observation)
    except InputError as error:
        _log.warning(f"{client}: {str(error)[:1000]}")
        return str(error)
    timing = {"infer_ms": 1000 * (time.perf_counter() - start)}
    return messages.pack(answer | {"server_timing": timing})


def _health(connection: ServerConnection, request: Request) -> Response | None:
    return connection.respond(http.HTTPStatus.OK, "OK\n") if request.path == "/healthz" else None
