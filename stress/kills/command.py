"""`exec` around a command. It is `exec` that is killed, and the command is left to its watchdog."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from unittest import mock

from gepa_stoppers import read_run
from gepa_stoppers_exec import _running
from gepa_stoppers_meter import Options
from tests.core.real.billing import billed_requests, check_records
from tests.core.real.test_killed_loops import numbered_answers, question_of
from tests.meter.provider import Provider

from .loop import Call, Loop, whole_lines

_QUESTIONS = 60
_BUDGET = 1000
_LIMITED = 124


class Exec(Loop):
    in_flight = 3
    start_seconds = 0.05
    stride = 8000

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__(folder, seed)
        self._provider = self.enter_context(Provider())
        self._provider.respond = numbered_answers()
        self._tokens = _BUDGET if self.has_budget else 10**9
        self._answers = folder / "answers"

    def attempt(self) -> None:
        asker = [sys.executable, "-IS", Path(__file__).with_name("asker.py")]
        command = list(map(str, [*asker, self._answers, _QUESTIONS, self.in_flight]))
        with (
            mock.patch.dict(os.environ, self._provider.environment(), clear=True),
            contextlib.redirect_stderr(io.StringIO()) as summary,
        ):
            status = _running.run(
                command,
                policy_file=None,
                stop_flags=[f"max_tokens={self._tokens}"],
                run_dir=self.run_dir,
                reuse=True,
                progress=False,
                options=Options(),
                labels={},
            )
        assert status == (_LIMITED if self.has_budget else 0), summary.getvalue()

    def paid(self) -> list[Call]:
        return list(map(question_of, billed_requests(self._provider)))

    def recorded(self) -> list[Call | None]:
        replies = (json.loads(fact["value"]["body"]) for fact in self.facts("result"))
        return [reply["choices"][0]["message"]["content"].split()[0] for reply in replies]

    def check(self, kills: int) -> None:
        check_records(self.run_dir, self._provider)
        assert read_run(self.run_dir).result.total_tokens <= self._tokens
        answers = [line.split() for line in set(whole_lines(self._answers))]
        assert all(asked == answered for asked, answered, _ in answers)
        questions = sorted(int(asked) for asked, *_ in answers)
        assert len(questions) == len(set(questions)), "the command got two answers to a question"
        assert self.has_budget or questions == list(range(_QUESTIONS))
