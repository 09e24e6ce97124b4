"""The tool loop, with a model that calls a tool twice in each step."""

import json
from pathlib import Path

from gepa_stoppers import StopReason, read_run
from tests.core.real.billing import billed_requests, check_records
from tests.core.real.test_killed_loops import STEPS, effects, pay_twice, step_of, tool_loop
from tests.meter.provider import Provider

from .loop import Call, Loop


class ToolLoop(Loop):
    in_flight = 1
    start_seconds = 0.05
    stride = 3000
    jitter_seconds = 0.08  # A request is sent long after its reservation is written.

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__(folder, seed)
        self._provider = self.enter_context(Provider())
        self._provider.respond, self._provider.checks_tools = pay_twice, True
        self._tokens = 40_000 if self.has_budget else 10**9

    def attempt(self) -> None:
        tool_loop(self._provider.url, {"max_tokens": self._tokens}, self.folder)

    def paid(self) -> list[Call]:
        return list(map(step_of, billed_requests(self._provider)))

    def recorded(self) -> list[Call | None]:
        keys = (json.loads(fact["key"]) for fact in self.facts("result"))
        return [step for kind, step in keys if kind == "reply"]

    def check(self, kills: int) -> None:
        result, done = read_run(self.run_dir).result, effects(self.folder)
        check_records(self.run_dir, self._provider)
        assert result.total_tokens <= self._tokens
        assert max(done.values(), default=1) == 1, "a tool had its effect twice"
        if self.has_budget:
            assert [cause.name for cause in result.stopped_by] == ["max_tokens"]
            return
        assert (result.stop_reason, result.total_iterations) == (StopReason.COMPLETED, STEPS + 1)
        messages = billed_requests(self._provider)[-1]["messages"]
        told = [message["content"] for message in messages if message["role"] == "tool"]
        calls = [f"{step} {part}" for step in range(STEPS) for part in (0, 1)]
        for call, text in zip(calls, told, strict=True):
            assert call in done if text == "paid" else "the run stopped during this call" in text
        assert len(told) - told.count("paid") <= kills * 2
