import os

import pytest

from tests.meter.provider import Provider
from tests.offline import only_loopback  # noqa: F401

# Otherwise litellm fetches these tables as it is imported.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        for name, value in provider.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("OPENAI_API_BASE", f"{provider.url}/v1")
        yield provider
