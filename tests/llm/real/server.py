"""Runs llama-server on loopback. By hand: `python -m tests.llm.real.server PORT`."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tests.llm.real.model_file import model_file

STARTUP_SECONDS = 120
# By default its threads spin while they wait for each other, which is ruinous on a busy machine.
ENVIRONMENT = {**os.environ, "OMP_WAIT_POLICY": "PASSIVE"}


def command(port):
    return [
        "llama-server",
        *("--model", model_file(), "--offline"),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--jinja", "--chat-template-file", Path(__file__).with_name("chat.jinja")),
        *("--parallel", "1", "--ctx-size", "4096"),
        "--metrics",
    ]


class Server:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def metric(self, name):
        lines = self.get("/metrics").splitlines()
        return next(
            float(line.split()[1]) for line in lines if line.startswith(f"llamacpp:{name} ")
        )

    def get(self, path):
        with build_opener(ProxyHandler({})).open(self.url + path, timeout=60) as response:
            return response.read().decode()


@contextlib.contextmanager
def serving(port, log, *options):
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [*command(port), *options], env=ENVIRONMENT, stdout=output, stderr=output
        ) as process,
    ):
        try:
            server, deadline = Server(port), time.monotonic() + STARTUP_SECONDS
            while not _is_healthy(server):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield server
        finally:
            process.kill()


def _is_healthy(server):
    try:
        return bool(server.get("/health"))
    except OSError:
        return False


if __name__ == "__main__":
    os.execvpe("llama-server", command(sys.argv[1]), ENVIRONMENT)
