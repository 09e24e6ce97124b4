from tests.meter.conftest import client, provider

__all__ = ["client", "provider"]
