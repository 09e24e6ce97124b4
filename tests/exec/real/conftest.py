import contextlib
import json
import os
import ssl
import subprocess
import sys
import time

import httpx2
import psutil
import pytest

from tests.exec.real.internet import Internet
from tests.meter.asking import asking
from tests.meter.provider import KEY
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

    def ask_host(self, host="api.openai.com", format="chat", **options):
        """As a program does that has the URL and the key in its code."""
        with self.client() as client:
            return asking(format, **options).post(client, f"https://{host}")

    def client(self):
        """One that heeds the command's HTTPS_PROXY and SSL_CERT_FILE."""
        tls = ssl.create_default_context(cafile=self.environment["SSL_CERT_FILE"])
        proxy = self.environment["HTTPS_PROXY"]
        return httpx2.Client(proxy=proxy, verify=tls, trust_env=False, timeout=30)

    def run(self, *words, **variables):
        """A program, as if the command had started it."""
        options = {"env": self.environment | variables, "capture_output": True, "text": True}
        return subprocess.run(list(map(str, words)), check=False, timeout=100, **options)

    def end(self):
        """Have the command exit. Gives the exit status and stderr."""
        stderr = self.process.communicate(timeout=30)[1]
        return self.process.returncode, stderr

    def wait(self):
        self.process.wait(30)
        return self.end()


@pytest.fixture
def environment(provider, tmp_path_factory):
    plain = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("home"))}
    # The folder of a killed `exec` stays behind.
    plain["TMPDIR"] = str(tmp_path_factory.mktemp("temporary"))
    return plain | provider.environment()


@pytest.fixture
def internet(tmp_path_factory):
    with Internet(tmp_path_factory.mktemp("internet")) as internet:
        yield internet


@pytest.fixture
def online(environment, provider, internet):
    """Takes the base URLs out of `environment`, and puts it behind the stand-in's proxy."""
    for name in provider.environment():
        del environment[name]
    environment |= internet.environment() | {"OPENAI_API_KEY": KEY}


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
    def session(*flags, inside=(), **options):
        """`inside` is another command, which is to run that one."""
        waiting = [*inside, sys.executable, "-c", _WAITING]
        return Session(launch(*flags, "--", *waiting, **options), client)

    return session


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
