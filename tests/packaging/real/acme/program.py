"""Asks a model that is not approved and then one that is, and prints what it is told.

The argument names the way in.
"""

import os
import sys
from contextlib import nullcontext

import httpx2
from pydantic_ai import Agent, ModelHTTPError, ModelResponse, RequestUsage, TextPart
from pydantic_ai.models import Model

from gepa_stoppers import CallRefused, Supervisor, run_sync
from gepa_stoppers_bridges.pydantic_ai import Bridge
from gepa_stoppers_llm import ModelError, generate_text, openai
from gepa_stoppers_meter import meter

MODELS = ("acme-large", "acme-small")
POLICY = {"max_cost": 1}
URL = os.environ["ACME_URL"]


def request_for(model):
    headers = {"x-acme-key": os.environ["ACME_KEY"]}
    return {
        "url": f"{URL}/rpc/complete",
        "headers": headers,
        "json": {"engine": model, "say": "Hi"},
    }


class AcmeModel(Model):
    system, base_url, model_name = "acme", URL, None

    def __init__(self, name):
        super().__init__()
        self.model_name = name

    async def request(self, messages, model_settings, model_request_parameters):
        async with httpx2.AsyncClient() as client:
            response = await client.post(**request_for(self.model_name))
        reply = response.json()
        if response.is_error:
            raise ModelHTTPError(response.status_code, self.model_name, reply)
        usage = RequestUsage(input_tokens=reply["used"]["in"], output_tokens=reply["used"]["out"])
        return ModelResponse([TextPart(reply["said"])], usage=usage, finish_reason="stop")


def post_each(outer, inner):
    with outer, inner:
        for model in MODELS:
            reply = httpx2.post(**request_for(model)).json()
            print(reply.get("said") or reply["problem"])


def generate_with_each(make_model):
    for model in MODELS:
        try:
            print(run_sync(generate_text(make_model(model), "Hi", stop_when=POLICY)).text)
        except ModelError as error:
            print(error)


def run_an_agent_with_each():
    for model in MODELS:
        try:
            print(Agent(AcmeModel(model), capabilities=[Bridge(POLICY)]).run_sync("Hi").output)
        except (CallRefused, ModelHTTPError) as error:
            print(error)


{
    "exec": lambda: post_each(nullcontext(), nullcontext()),
    "meter()": lambda: post_each(meter(), Supervisor(POLICY)),
    "meter(policy)": lambda: post_each(meter(POLICY), nullcontext()),
    "llm": lambda: generate_with_each(AcmeModel),
    "llm on OpenAI's format": lambda: generate_with_each(openai),
    "bridge": run_an_agent_with_each,
}[sys.argv[1]]()
