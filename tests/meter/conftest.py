import pytest

from tests.meter.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def client():
    """Made before any meter is, as a program's own clients often are."""
    import httpx2

    with httpx2.Client(trust_env=False, timeout=30) as client:
        yield client
