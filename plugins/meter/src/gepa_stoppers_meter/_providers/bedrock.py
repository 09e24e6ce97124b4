from __future__ import annotations

import re
from collections.abc import Mapping

from .._formats.base import tier_of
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
    longest_replies = {r".*amazon\.nova-(micro|lite|pro)": 10_240}  # noqa: RUF012
    premiums = {("service_tier", "priority"): 1.75, ("latency", "optimized"): 1.25}  # noqa: RUF012

    def serves(self, request: Request) -> bool:
        is_signed_for_it = "/bedrock" in request.headers.get("authorization", "")
        is_for_a_model = is_signed_for_it and request.path.startswith("/model/")
        return is_for_a_model or super().serves(request)

    def longest_reply(self, model: str) -> int | None:
        if found := _MAKER.search(model):
            return (Anthropic if found[1] == "anthropic" else OpenAI)().longest_reply(found[2])
        return super().longest_reply(model)

    def tier(self, headers: Mapping[str, str]) -> dict[str, str]:
        return tier_of(
            service_tier=headers.get("x-amzn-bedrock-service-tier"),
            latency=headers.get("x-amzn-bedrock-performanceconfig-latency"),
        )
