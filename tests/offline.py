"""For tests that name a real host, or run code that might."""

import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """Import this into a conftest or a test module, to guard all of its tests."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Run this through its nox session, which gives it a network of only loopback.")
