"""The SDKs of Azure, Vertex and Bedrock, pointed at the fake provider, and fixtures for them."""

import json
import os
from contextlib import ExitStack, closing

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import openai
import pytest
import requests
from google import genai
from google.oauth2.credentials import Credentials

from tests.meter.provider import KEY, Reply
from tests.meter.wire.aws import ACCESS_KEY_ID

STORY = "word " * 40
HI = [{"role": "user", "content": "Hi"}]
CLAUDE_ON_BEDROCK = "us.anthropic.claude-sonnet-4-6"
NOVA, LLAMA = "amazon.nova-lite-v1:0", "meta.llama3-8b-instruct-v1:0"
TITAN = "amazon.titan-text-express-v1"


@pytest.fixture(autouse=True)
def no_cloud_settings(monkeypatch, tmp_path):
    """No SDK may read a developer's own settings, or ask a metadata server for any."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GEMINI_", "ANTHROPIC_", "OPENAI_")):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def aws():
    """A session keeps the service's description, which is slow to read."""
    return boto3.Session(ACCESS_KEY_ID, KEY, region_name="us-east-1")


class Clients:
    """Each `ask_` method makes one call, and gives all that its SDK made of the reply."""

    def __init__(self, url, aws, stack):
        self._url, self._aws, self._stack, self._made = url, aws, stack, {}

    def ask_azure(self, stream, cap):
        options = {"api_key": KEY, "api_version": "2024-10-21", "max_retries": 0}
        client = self._client(openai.AzureOpenAI, azure_endpoint=self._url, **options)
        return _all(
            client.chat.completions.create(
                model="prod", messages=HI, max_tokens=cap, stream=stream
            ),
            stream,
        )

    def ask_gemini_on_vertex(self, stream, cap, headers=None):
        models = self._client(
            genai.Client,
            vertexai=True,
            project="project",
            location="global",
            credentials=Credentials(KEY),
            http_options={"base_url": self._url, "retry_options": {"attempts": 1}},
        ).models
        ask = models.generate_content_stream if stream else models.generate_content
        config = {"max_output_tokens": cap, "http_options": {"headers": headers}}
        reply = ask(model="gemini-2.5-flash", contents="Hi", config=config)
        return [(each.candidates, each.usage_metadata) for each in _all(reply, stream)]

    def ask_claude_on_vertex(self, stream, cap):
        options = {"region": "global", "project_id": "project", "access_token": KEY}
        client = self._client(
            anthropic.AnthropicVertex, base_url=f"{self._url}/v1", max_retries=0, **options
        )
        return _ask_claude(client, "claude-sonnet-4-6", stream, cap)

    def ask_claude_on_bedrock(self, stream, cap):
        options = {"aws_access_key": ACCESS_KEY_ID, "aws_secret_key": KEY, "max_retries": 0}
        client = self._client(
            anthropic.AnthropicBedrock, base_url=self._url, aws_region="us-east-1", **options
        )
        return _ask_claude(client, CLAUDE_ON_BEDROCK, stream, cap)

    def ask_converse(self, stream, cap, **options):
        ask = self.bedrock.converse_stream if stream else self.bedrock.converse
        reply = ask(modelId=NOVA, **converse_body(cap), **options)
        return list(reply["stream"]) if stream else [reply | {"ResponseMetadata": None}]

    def ask_invoke_claude(self, stream, cap):
        body = {"anthropic_version": "bedrock-2023-05-31", "messages": HI, "max_tokens": cap}
        return self.invoke(CLAUDE_ON_BEDROCK, body, stream)

    def ask_invoke_llama(self, stream, cap):
        return self.invoke(LLAMA, {"prompt": "Hi", "max_gen_len": cap}, stream)

    def ask_invoke_nova(self, stream, cap, **options):
        body = converse_body(cap) | {"inferenceConfig": {"max_new_tokens": cap}}
        return self.invoke(NOVA, body, stream, **options)

    def ask_invoke_titan(self, stream, cap):
        body = {"inputText": "Hi", "textGenerationConfig": {"maxTokenCount": cap}}
        return self.invoke(TITAN, body, stream)

    def ask_azure_with_requests(self, stream, cap):
        path = "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
        body = {"messages": HI, "max_tokens": cap, "stream": stream}
        return self._post(path, {"api-key": KEY}, body, stream)

    def ask_converse_with_requests(self, stream, cap):
        path = f"/model/{NOVA}/converse{'-stream' * stream}"
        return self._post(path, {"Authorization": f"Bearer {KEY}"}, converse_body(cap), stream)

    @property
    def bedrock(self):
        config = botocore.config.Config(retries={"total_max_attempts": 1})
        options = {"service_name": "bedrock-runtime", "endpoint_url": self._url, "config": config}
        return self._client(self._aws.client, **options)

    def invoke(self, model, body, stream, **options):
        request = {"modelId": model, "body": json.dumps(body), **options}
        if not stream:
            return [json.load(self.bedrock.invoke_model(**request)["body"])]
        events = self.bedrock.invoke_model_with_response_stream(**request)["body"]
        return [json.loads(event["chunk"]["bytes"]) for event in events]

    def _post(self, path, headers, body, stream):
        with requests.post(self._url + path, json=body, headers=headers, stream=stream) as response:
            content = b"".join(response.iter_content(None))
            if not response.ok:
                raise requests.HTTPError(content.decode(), response=response)
        return [response.headers["content-type"], content]

    def _client(self, make, **options):
        if make not in self._made:
            self._made[make] = self._stack.enter_context(closing(make(**options)))
        return self._made[make]


def _all(reply, stream):
    return list(reply) if stream else [reply]


def _ask_claude(client, model, stream, cap):
    create = client.with_options(timeout=30).messages.create
    return _all(create(model=model, messages=HI, max_tokens=cap, stream=stream), stream)


def converse_body(cap):
    messages = [{"role": "user", "content": [{"text": "Hi"}]}]
    return {"messages": messages, "inferenceConfig": {"maxTokens": cap}}


AWS_ERROR = botocore.exceptions.ClientError
WAYS = {
    "azure": ("azure", "gpt-4o-mini-2024-07-18", openai.PermissionDeniedError),
    "azure_with_requests": ("azure", "gpt-4o-mini-2024-07-18", requests.HTTPError),
    "gemini_on_vertex": ("vertex", "gemini-2.5-flash", genai.errors.ClientError),
    "claude_on_vertex": ("vertex", "claude-sonnet-4-6", anthropic.PermissionDeniedError),
    "claude_on_bedrock": ("bedrock", CLAUDE_ON_BEDROCK, anthropic.PermissionDeniedError),
    "converse": ("bedrock", NOVA, AWS_ERROR),
    "converse_with_requests": ("bedrock", NOVA, requests.HTTPError),
    "invoke_claude": ("bedrock", CLAUDE_ON_BEDROCK, AWS_ERROR),
    "invoke_llama": ("bedrock", LLAMA, AWS_ERROR),
    "invoke_nova": ("bedrock", NOVA, AWS_ERROR),
    "invoke_titan": ("bedrock", TITAN, AWS_ERROR),
}
"""The provider and the model in its records, and its SDK's error for a 403."""

every_way = pytest.mark.parametrize("way", WAYS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def clients(provider, aws):
    provider.deployments["prod"] = "gpt-4o-mini-2024-07-18"
    provider.script(Reply(STORY))
    with ExitStack() as stack:
        yield Clients(provider.url, aws, stack)


@pytest.fixture
def ask(clients, way):
    return getattr(clients, f"ask_{way}")


def stopped_by(metered):
    return [cause.name for cause in metered.result.stopped_by]


FIXTURES = no_cloud_settings, aws, clients, ask
"""A test module binds these to their names, which is how pytest finds them."""
