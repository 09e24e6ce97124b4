"""Which format each path speaks, and what the path itself says about a call."""

import re
from types import ModuleType
from typing import NamedTuple

from tests.meter.wire import (
    azure,
    chat,
    converse,
    embeddings,
    gemini,
    invoke_claude,
    invoke_llama,
    invoke_nova,
    invoke_titan,
    messages,
    responses,
)

MODELS = "/v1/models"
COUNT_TOKENS = "/v1/messages/count_tokens"

_VERTEX = r"/v1(beta1)?(/projects/[^/]+/locations/[^/]+)?/publishers"
_GENERATE = r"models/(?P<model>[^/:]+):(generateContent|(?P<stream>streamGenerateContent))"
_PREDICT = r"models/(?P<model>[^/:]+):(rawPredict|streamRawPredict)"
_INVOKE = r"invoke(?P<stream>-with-response-stream)?"
_DEPLOYMENT = r"/openai/(v1|deployments/(?P<model>[^/]+))"
_POSTS = {
    "(/api)?/v1/chat/completions": (chat, None),
    "(/v1|/backend-api/codex)/responses": (responses, None),
    "/v1/embeddings": (embeddings, None),
    f"/v1/messages|{COUNT_TOKENS}": (messages, None),
    f"/v1(beta)?/{_GENERATE}": (gemini, None),
    f"{_DEPLOYMENT}/chat/completions": (azure, "azure"),
    f"{_DEPLOYMENT}/embeddings": (embeddings, "azure"),
    f"{_VERTEX}/google/{_GENERATE}": (gemini, "vertex"),
    f"{_VERTEX}/anthropic/{_PREDICT}": (messages, "vertex"),
    r"/model/(?P<model>.+)/converse(?P<stream>-stream)?": (converse, "bedrock"),
    rf"/model/(?P<model>.*anthropic\..+)/{_INVOKE}": (invoke_claude, "bedrock"),
    rf"/model/(?P<model>.*meta\..+)/{_INVOKE}": (invoke_llama, "bedrock"),
    rf"/model/(?P<model>.*amazon\.nova.+)/{_INVOKE}": (invoke_nova, "bedrock"),
    rf"/model/(?P<model>amazon\.titan-text.+)/{_INVOKE}": (invoke_titan, "bedrock"),
}


class Route(NamedTuple):
    wire: ModuleType
    cloud: str | None = None
    model: str | None = None
    streams: bool | None = None
    """This and `model` are None if it is for the body to say."""


def route_of(method, path):
    if method != "POST":
        return Route(chat) if (method, path) == ("GET", MODELS) else None
    for pattern, (wire, cloud) in _POSTS.items():
        if found := re.fullmatch(pattern, path):
            said = found.groupdict()
            streams = bool(said["stream"]) if "stream" in said else None
            return Route(wire, cloud, said.get("model"), False if wire is embeddings else streams)
    return None
