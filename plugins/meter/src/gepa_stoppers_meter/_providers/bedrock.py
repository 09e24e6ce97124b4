from __future__ import annotations

import re

from .._formats.bedrock import INVOKE_FORMATS, Converse
from .._http import Request
from .anthropic import Anthropic
from .base import Provider
from .openai import OpenAI

_MAKER = re.compile(r"(?:^|[./])(anthropic|openai)\.(.*)")


class Bedrock(Provider):
    hosts = (
        "bedrock-runtime*.amazonaws.com",
        "*.bedrock-runtime.*.amazonaws.com",
        "bedrock-mantle.*.api.aws",
    )
    formats = (Converse(), *INVOKE_FORMATS)
    price_list = "aws"

    def serves(self, request: Request) -> bool:
        is_signed_for_it = "/bedrock" in request.headers.get("authorization", "")
        is_for_a_model = is_signed_for_it and request.path.startswith("/model/")
        return is_for_a_model or super().serves(request)

    def longest_reply(self, model: str) -> int | None:
        if found := _MAKER.search(model):
            return (Anthropic if found[1] == "anthropic" else OpenAI)().longest_reply(found[2])
        return None
