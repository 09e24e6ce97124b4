"""Asks for ever, streamed and not, at a URL that no exported variable names.

Arguments: one of the functions below, and the key.
"""

import itertools
import sys

KEY = sys.argv[2]
HI = [{"role": "user", "content": "Hi"}]


def chatting(create, model):
    def ask(stream):
        reply = create(model=model, messages=HI, max_tokens=50, stream=stream)
        return list(reply) if stream else reply

    return ask


def openrouter():
    from openai import OpenAI

    client = OpenAI(base_url="https://openrouter.ai/api/v1", api_key=KEY)
    return chatting(client.chat.completions.create, "openai/gpt-4o-mini")


def dotenv():
    from dotenv import load_dotenv
    from openai import OpenAI

    load_dotenv(".env")
    return chatting(OpenAI().chat.completions.create, "gpt-4o-mini")


def azure():
    from openai import AzureOpenAI

    endpoint = "https://acme.openai.azure.com"
    client = AzureOpenAI(azure_endpoint=endpoint, api_key=KEY, api_version="2024-10-21")
    return chatting(client.chat.completions.create, "prod")


def bedrock():
    import boto3

    client = boto3.Session("AKIDLOOPBACK", KEY, region_name="us-east-1").client("bedrock-runtime")
    request = {
        "modelId": "us.anthropic.claude-sonnet-4-6",
        "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
        "inferenceConfig": {"maxTokens": 50},
    }
    return lambda stream: (
        list(client.converse_stream(**request)["stream"]) if stream else client.converse(**request)
    )


def claude_on_bedrock():
    """Unlike boto3, it signs Accept-Encoding, which depends on the libraries that it finds."""
    from anthropic import AnthropicBedrock

    account = {"aws_access_key": "AKIDLOOPBACK", "aws_secret_key": KEY, "aws_region": "us-east-1"}
    client = AnthropicBedrock(**account, default_headers={"Accept-Encoding": "gzip"})
    return chatting(client.messages.create, "us.anthropic.claude-sonnet-4-6")


def vertex():
    from google import genai
    from google.oauth2.credentials import Credentials

    account = {"project": "project", "location": "global", "credentials": Credentials(KEY)}
    client = genai.Client(vertexai=True, **account)
    request = {"model": "gemini-2.5-flash", "contents": "Hi"}
    return lambda stream: (
        list(client.models.generate_content_stream(**request))
        if stream
        else client.models.generate_content(**request)
    )


def requests():
    from requests import post

    url, headers = "https://api.openai.com/v1/chat/completions", {"Authorization": f"Bearer {KEY}"}
    body = {"model": "gpt-4o-mini", "messages": HI}
    return lambda stream: post(
        url, json=body | {"stream": stream}, headers=headers
    ).raise_for_status()


ask = globals()[sys.argv[1]]()
for stream in itertools.cycle([False, True]):
    ask(stream)
