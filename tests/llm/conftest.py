import os

import pytest

from tests.llm.helpers import MODELS, Vendor


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """A developer's own keys and addresses must play no part."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")):
            monkeypatch.delenv(name)


@pytest.fixture
def no_certificates(monkeypatch, tmp_path):
    """The servers speak plain HTTP, and loading the system's authorities takes 40 ms a client."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


@pytest.fixture
def server(no_certificates):
    with Vendor("openai") as running:
        yield running


@pytest.fixture(params=MODELS)
def any_server(request, no_certificates):
    with Vendor(request.param) as running:
        yield running
