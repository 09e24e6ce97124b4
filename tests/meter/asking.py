"""One small request in each wire format, for tests that send with a plain HTTP client."""

from typing import NamedTuple

from tests.meter.provider import KEY

_HI = [{"role": "user", "content": "Hi"}]
FORMATS = ("chat", "responses", "messages", "gemini")


class Asking(NamedTuple):
    provider: str
    path: str
    headers: dict
    body: dict

    def post(self, client, base_url):
        return client.post(base_url + self.path, headers=self.headers, json=self.body)

    def stream(self, client, base_url):
        return client.stream("POST", base_url + self.path, headers=self.headers, json=self.body)


def asking(format="chat", *, stream=False, cap=50, n=1, key=KEY, **extra):
    bearer = {"Authorization": f"Bearer {key}"}
    if format == "gemini":
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        settings = _given(maxOutputTokens=cap, candidateCount=n if n > 1 else None)
        body = {"contents": [{"parts": [{"text": "Hi"}]}], "generationConfig": settings}
        path = f"/v1beta/models/gemini-2.5-flash:{method}"
        return Asking("gemini", path, {"x-goog-api-key": key}, body | extra)
    provider, path, headers, body = {
        "chat": (
            "openai",
            "/v1/chat/completions",
            bearer,
            _given(model="gpt-4o-mini", messages=_HI, max_tokens=cap, n=n if n > 1 else None),
        ),
        "responses": (
            "openai",
            "/v1/responses",
            bearer,
            _given(model="gpt-5-mini", input="Hi", max_output_tokens=cap),
        ),
        "messages": (
            "anthropic",
            "/v1/messages",
            {"x-api-key": key, "anthropic-version": "2023-06-01"},
            _given(model="claude-sonnet-4-6", messages=_HI, max_tokens=cap),
        ),
        "embeddings": (
            "openai",
            "/v1/embeddings",
            bearer,
            {"model": "text-embedding-3-small", "input": "Hi there"},
        ),
    }[format]
    return Asking(provider, path, headers, body | _given(stream=stream or None) | extra)


def _given(**fields):
    return {name: value for name, value in fields.items() if value is not None}
