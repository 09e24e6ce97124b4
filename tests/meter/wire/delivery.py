"""How a reply goes down the connection: whole or in chunks, late, held or broken."""

import asyncio
import gzip
from email.utils import formatdate

from aiohttp import web

from tests.meter.wire.aws import EVENT_STREAM
from tests.meter.wire.turn import CREATED, compact

_DATE = {"Date": formatdate(CREATED, usegmt=True)}


class Delivery:
    def __init__(self):
        self._watchers = {}

    async def whole(self, http, reply, data):
        await self._begin(http, reply)
        await self._pass(reply.gate)
        payload = data if isinstance(data, bytes) else compact(data).encode()
        headers = {"Content-Type": "application/json"}
        if reply.gzip:
            payload = gzip.compress(payload, mtime=0)
            headers["Content-Encoding"] = "gzip"
        if reply.fault is None:
            return web.Response(body=payload, **_head(reply, headers))
        if reply.fault == "cut":
            response = web.StreamResponse(**_head(reply, headers))
            response.content_length = len(payload)
            await response.prepare(http)
            await response.write(payload[: len(payload) // 2])
        return await _fail(http, reply)

    async def stream(self, http, reply, chunks):
        await self._begin(http, reply)
        response = web.StreamResponse(**_head(reply, {"Content-Type": _type_of(chunks[0])}))
        await response.prepare(http)
        for index, chunk in enumerate(chunks[: len(chunks) // 2] if reply.fault else chunks):
            if index and reply.chunk_delay:
                await asyncio.sleep(reply.chunk_delay)
            await response.write(chunk if isinstance(chunk, bytes) else chunk.encode())
            if index == 0:
                await self._pass(reply.gate)
        return await _fail(http, reply) if reply.fault else response

    async def _begin(self, http, reply):
        if reply.delay:
            await asyncio.sleep(reply.delay)
        if reply.fault == "drop":
            await _fail(http, reply)

    async def _pass(self, gate):
        if gate is None or gate.is_set():
            return
        # One watcher serves all who wait at a gate, so hundreds of held streams cost nothing.
        if gate not in self._watchers:
            self._watchers[gate] = asyncio.create_task(self._watch(gate))
        await asyncio.shield(self._watchers[gate])

    async def _watch(self, gate):
        while not gate.is_set():  # noqa: ASYNC110 - another thread sets it.
            await asyncio.sleep(0.005)
        del self._watchers[gate]


def _type_of(first_chunk):
    if isinstance(first_chunk, bytes):
        return EVENT_STREAM
    return "application/json" if first_chunk[0] == "[" else "text/event-stream; charset=utf-8"


def _head(reply, headers):
    scripted = {name: str(value) for name, value in reply.headers.items()}
    return {"status": reply.status, "headers": _DATE | headers | scripted}


async def _fail(http, reply):
    """Never returns: the handler is cancelled once its connection has gone."""
    if reply.fault != "hang" and http.transport:
        http.transport.close()
    await asyncio.Future()
