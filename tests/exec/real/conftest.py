import contextlib
import json
import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.exec.real.internet import Internet
from tests.meter.asking import asking
from tests.offline import only_loopback  # noqa: F401

EXEC = [sys.executable, "-m", "gepa_stoppers_cli", "exec"]
_WAITING = """
import json, os, sys
print(json.dumps(dict(os.environ, pid=os.getpid())), flush=True)
sys.stdin.read()
"""
_BASE_URLS = {
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "gemini": "GOOGLE_GEMINI_BASE_URL",
}


class Session:
    """`exec` around a command that only shows its environment, so a test can make its calls."""

    def __init__(self, process, client):
        self.process, self._client = process, client
        self.environment = json.loads(process.stdout.readline() or pytest.fail(self.end()[1]))
        self.pid = self.environment.pop("pid")
        """The command's."""

    def request(self, format="chat", **options):
        """The request, with the command's key, and the URL to send it to."""
        request = asking(format, **{"key": self.environment["OPENAI_API_KEY"]} | options)
        if request.provider == "openai":  # Its base URL has the version.
            request = request._replace(path=request.path.removeprefix("/v1"))
        return request, self.environment[_BASE_URLS[request.provider]]

    def ask(self, format="chat", **options):
        request, url = self.request(format, **options)
        return request.post(self._client, url)

    def end(self):
        """Have the command exit. Gives the exit status and stderr."""
        stderr = self.process.communicate(timeout=30)[1]
        return self.process.returncode, stderr

    def wait(self):
        self.process.wait(30)
        return self.end()


@pytest.fixture
def environment(provider, tmp_path_factory):
    plain = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    plain["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    return plain | provider.environment()


@pytest.fixture
def internet(tmp_path_factory):
    with Internet(tmp_path_factory.mktemp("internet")) as internet:
        yield internet


@pytest.fixture
def launch(environment, tmp_path):
    started = []

    def launch(*arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"env": environment, "cwd": tmp_path, "text": True} | pipes | options
        started.append(subprocess.Popen([*EXEC, *map(str, arguments)], **options))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def session(launch, client):
    return lambda *flags: Session(launch(*flags, "--", sys.executable, "-c", _WAITING), client)


@pytest.fixture
def finish(launch):
    def finish(*arguments, input=""):
        process = launch(*arguments)
        stdout, stderr = process.communicate(input, timeout=60)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    return finish


@pytest.fixture
def until():
    def until(condition):
        while not condition():  # The test's own timeout ends this.
            time.sleep(0.01)

    return until


@pytest.fixture
def is_gone():
    def is_gone(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return True

    return is_gone
