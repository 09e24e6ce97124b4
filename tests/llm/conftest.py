import os

import pytest

from tests.llm.server import PROVIDERS, Server


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """A developer's own keys and addresses must play no part."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with Server("openai") as running:
        yield running


@pytest.fixture(params=PROVIDERS)
def any_server(request):
    with Server(request.param) as running:
        yield running
