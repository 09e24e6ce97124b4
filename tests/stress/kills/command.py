"""`exec` around a command. It is `exec` that is killed, and the command is left to its watchdog."""

import fcntl
import json
import os
import ssl
import sys
import time
from pathlib import Path

import trustme

from gepa_stoppers import read_run
from tests.core.real.billing import billed_requests, check_records
from tests.core.real.test_killed_loops import numbered_answers, question_of
from tests.meter.provider import Provider

from ..command_line import gepa_stoppers
from .loop import Call, Loop, whole_lines

_QUESTIONS = 24
_BUDGET = 280
"""In tokens, of which a question takes 12."""
_LIMITED = 124
_LEASE_SECONDS = 1


class Exec(Loop):
    """The command calls the base URL that `exec` gives it, under `max_tokens`."""

    in_flight = 3
    start_seconds = 0.05
    stride = 8000
    jitter_seconds = 0.02

    def __init__(self, folder: Path, seed: int, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(folder, seed)
        self._provider = self.enter_context(Provider(tls=tls))
        self._provider.respond = numbered_answers()
        self._tokens = _BUDGET if self.has_budget else 10**9
        self._stop = f"max_tokens={self._tokens}"
        self._environment = self._provider.environment() | {"HOME": str(folder)}
        self._answers, self._lock = folder / "answers", folder / "lock"
        asker = [sys.executable, "-IS", Path(__file__).with_name("asker.py")]
        self._command = [*asker, self._answers, _QUESTIONS, self.in_flight]

    def attempt(self) -> None:
        arguments = ["--stop", self._stop, "--run-dir", self.run_dir, "--", *self._command]
        with self._lock.open("w") as lock:  # The command inherits it, and so holds it to its end.
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.set_inheritable(lock.fileno(), True)
            done = gepa_stoppers("exec", *arguments, environment=self._environment)
        assert done.status == (_LIMITED if self.has_budget else 0), done.stderr

    def paid(self) -> list[Call]:
        with self._lock.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
        return list(map(question_of, billed_requests(self._provider)))

    def recorded(self) -> list[Call | None]:
        replies = (json.loads(fact["value"]["body"]) for fact in self.facts("result"))
        return [reply["choices"][0]["message"]["content"].split()[0] for reply in replies]

    def check(self, kills: int) -> None:
        check_records(self.run_dir, self._provider)
        assert self._counted() <= self._tokens
        answers = [line.split() for line in set(whole_lines(self._answers))]
        assert all(asked == answered for asked, answered, _ in answers)
        questions = sorted(int(asked) for asked, *_ in answers)
        assert len(questions) == len(set(questions)), "the command got two answers to a question"
        assert self.has_budget or questions == list(range(_QUESTIONS))

    def _counted(self) -> int:
        """The tokens that the limit counts."""
        return read_run(self.run_dir).result.total_tokens


class ProxiedExec(Exec):
    """The command calls its own HTTPS URL through the proxy, under a `budget` in SQLite."""

    def __init__(self, folder: Path, seed: int) -> None:
        authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        authority.cert_pem.write_to_path(roots := folder / "roots.pem")
        super().__init__(folder, seed, tls)
        self._environment |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(roots))
        self._command.append(f"{self._provider.url}/v1")
        self._url = f"sqlite://{folder}/budgets.sqlite"
        terms = f"tokens = {self._tokens}, url = '{self._url}', lease = {_LEASE_SECONDS}"
        self._stop = f"budget={{name = 'soak', {terms}}}"

    def _counted(self) -> int:
        """The store's count, which has to agree with the provider's bill."""
        time.sleep(2 * _LEASE_SECONDS)  # For the last attempt that was killed to be taken for dead.
        shown = gepa_stoppers("budget", "show", "--json", "--url", self._url, environment={})
        [budget] = json.loads(shown.stdout)
        use, billed = budget["this_period"], self._provider.tokens
        assert use["reserved"]["tokens"] == 0, use
        assert use["reported"]["tokens"] <= billed <= use["spent"]["tokens"], (billed, use)
        return use["spent"]["tokens"]
