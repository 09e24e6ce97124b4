"""A web service whose tenants each have a budget. Its one argument is a listening socket."""

import gc
import os
import socket
import sys

import httpx2
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from gepa_stoppers_meter.asgi import MeterMiddleware
from tests.meter.asking import asking

PROVIDER = os.environ["ANTHROPIC_BASE_URL"]
app = FastAPI()
client = httpx2.AsyncClient(timeout=None, trust_env=False)


def tenant_of(scope):
    return {"tenant": dict(scope["headers"])[b"x-tenant"].decode()}


def policy_of(scope):
    if scope["path"] in ("/outside", "/blocks"):
        return None
    cost = 0.01 if tenant_of(scope)["tenant"] == "small" else 1000
    return {"budget": {"name": "team", "url": "${STORE_URL}", "per": "tenant", "cost": cost}}


app.add_middleware(MeterMiddleware, policy=policy_of, labels=tenant_of)


def question(sender, **options):
    return asking("messages", cap=100, messages=[{"role": "user", "content": sender}], **options)


@app.get("/whole")
@app.get("/outside")
async def whole(sender: str):
    return (await question(sender).post(client, PROVIDER)).raise_for_status().json()


@app.get("/streamed")
async def streamed(sender: str):
    async def chunks():
        async with question(sender, stream=True).stream(client, PROVIDER) as response:
            async for chunk in response.raise_for_status().aiter_bytes():
                yield chunk

    return StreamingResponse(chunks())


@app.get("/blocks")
async def blocks():
    """Unlike the process's size, this count shows a leak of a few objects for each request."""
    gc.collect()
    return sys.getallocatedblocks()


if __name__ == "__main__":
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600))
    server.run([socket.socket(fileno=int(sys.argv[1]))])
