import threading

import pytest

from tests.telemetry.helpers import Receiver


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch, tmp_path):
    """The receiver speaks plain HTTP, and each webhook would load the system's authorities."""
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none.pem"))


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()
