"""One attempt at a command: starts it, waits for its end or a stop, and says what happened."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    EvolutionError,
    NamedStopper,
    Policy,
    Result,
    Stopper,
    StopperState,
    StopReason,
    Supervisor,
    read_run,
)
from gepa_stoppers_cli.commands import load_policy_and_observers, note, summarize
from gepa_stoppers_meter import Options
from gepa_stoppers_meter.proxying import Account, KeptReplies, Scope

from ._calls import Calls
from ._environment import destinations_of, for_command, refuse_urls_in_dotenv, unmetered_keys
from ._nesting import BUDGETS, PROXY, budgets_of_the_proxy
from ._options import NAMES
from ._process import Command
from ._proxy import Proxy

_LIMITED, _INTERRUPTED = 124, 75  # As for timeout(1), and EX_TEMPFAIL.
_QUIET_SECONDS = 5.0
_LAST_REPLY_SECONDS = 0.1
_ORPHANED_CALL_SECONDS = 10.0


class _CtrlC(Stopper):
    """Fires once Ctrl+C has ended the command."""

    live = interrupts = True
    needs_polling = False
    grace = 0.0
    fired = False

    def __call__(self, state: StopperState) -> bool:
        return self.fired

    def explain(self, state: StopperState) -> str:
        return "Ctrl+C ended the command" if self.fired else ""


class _Attempt:
    def __init__(self, command: Command, run_dir: Path | None, reuse: bool, options: Options):
        self.ctrl_c = _CtrlC()
        self.calls: Calls | None = None
        self.status: int | None = None
        """The command's, if it exited by itself."""
        self.run: AsyncRun | None = None
        self.account = Account(options, NAMES)
        self.destinations = destinations_of(self.account.providers.all, os.environ)
        self._command = command
        self._reuse = reuse and run_dir is not None
        self._proxy = Proxy(self.destinations, self.account, functools.cache(note))

    async def govern(self, supervisor: Supervisor) -> Result:
        async with self._proxy.serving() as url:
            with self._command:  # It is ended while the proxy still holds its requests.
                async with supervisor as run:
                    self.run = run
                    kept = KeptReplies(run, self._without_keys) if self._reuse else None
                    calls = Calls(Scope(self.account, kept=kept))
                    self.calls = self._proxy.calls = calls
                    try:
                        await self._run_command(run, calls, url)
                    finally:
                        calls.close()
                        if self.status is None:
                            self._command.terminate()
        assert run.result is not None
        return run.result

    def _without_keys(self, content: bytes) -> bytes:
        for destination in self.destinations:
            content = destination.without_real_keys(content)
        return content

    async def _run_command(self, run: AsyncRun, calls: Calls, url: str) -> None:
        if run.poll() and not (self._reuse and _only_limits_calls(run)):
            return
        budgets = [leaf.budget_id for leaf in run.policy.leaves if leaf.budget_id]
        ours = {PROXY: url, BUDGETS: json.dumps(budgets + budgets_of_the_proxy())}
        self._command.start(for_command(os.environ, self.destinations, url) | ours)
        status = None
        async with anyio.create_task_group() as waiting:
            waiting.start_soon(_cancel_when_due, waiting.cancel_scope, run, calls)
            status = await run.call(self._command.wait)
            waiting.cancel_scope.cancel()
        if status is None:
            return
        self.ctrl_c.fired = self._command.was_interrupted(status)
        # A signal that was sent to our whole process group may have reached the command first.
        if run.poll() and status != 0 and not _only_limits_calls(run):
            return
        # Whatever it says, the command did not get all that it asked for.
        if calls.any_was_refused:
            return
        self.status = status
        with anyio.move_on_after(_ORPHANED_CALL_SECONDS):
            await calls.drained()
        reason = StopReason.ERROR if status else StopReason.COMPLETED
        run.finish(reason, f"the command exited with status {status}")


async def _cancel_when_due(waiting: anyio.CancelScope, run: AsyncRun, calls: Calls) -> None:
    """A budget that is used up need not end a command that makes no more calls, if it ends soon."""
    await run.wait()
    while _only_limits_calls(run) and not (calls.refused.is_set() or _is_quiet(calls)):
        with anyio.move_on_after(_LAST_REPLY_SECONDS):
            await calls.refused.wait()
    if calls.are_in_flight or calls.refused.is_set():
        await calls.drained()
        await anyio.sleep(_LAST_REPLY_SECONDS)  # For the command to take in what it has paid for.
    waiting.cancel()


def _only_limits_calls(run: AsyncRun) -> bool:
    """Whether the stop came from counting calls, and not from a clock or from outside."""
    fired = {cause.name for cause in run.stopped_by}
    leaves = [leaf for leaf in run.policy.leaves if leaf.name in fired]
    return bool(leaves) and all(
        (leaf.replayable or leaf.budget_id)
        and leaf.grace == leaf.remaining(run.state).seconds == math.inf
        for leaf in leaves
    )


def _is_quiet(calls: Calls) -> bool:
    """A rerun that is racing back through its kept replies may take long to make its first call."""
    if calls.last_active is None or calls.are_in_flight:
        return False
    return time.monotonic() - calls.last_active > _QUIET_SECONDS


def run(
    words: Sequence[str],
    policy_file: Path | None,
    stop_flags: Sequence[str],
    run_dir: Path | None,
    options: Options,
    labels: Mapping[str, str],
    *,
    reuse: bool,
    progress: bool,
) -> int:
    command = Command(words)
    attempt = _Attempt(command, run_dir, reuse, options)
    refuse_urls_in_dotenv(attempt.account.providers.all, os.environ)
    if keys := unmetered_keys(attempt.destinations, os.environ):
        note(f"Calls that use {', '.join(keys)} do not pass the meter, and no limit sees them.")
    if run_dir is not None and reuse:
        _say_if_completed(run_dir)
    with command.sharing_the_terminal() as signals:
        policy, observers = load_policy_and_observers(
            policy_file, stop_flags, signals, progress=progress
        )
        supervisor = Supervisor(
            Policy(
                "any", (*policy.children, NamedStopper("ctrl_c", attempt.ctrl_c)), policy.settings
            ),
            run_dir=run_dir,
            observers=observers,
            supplies=("tokens", "cost"),
            kind="command",
            labels=labels,
            counts_calls_as="iteration",
        )
        try:
            result = asyncio.run(attempt.govern(supervisor))
        except (Exception, KeyboardInterrupt) as error:
            if attempt.run and attempt.run.result and not isinstance(error, ConfigurationError):
                _summarize(attempt.run.result, attempt, run_dir)
            raise
        _summarize(result, attempt, run_dir)
    if attempt.status is not None:
        return attempt.status
    return _INTERRUPTED if result.interrupted else _LIMITED


def _say_if_completed(run_dir: Path) -> None:
    with contextlib.suppress(EvolutionError):  # The run itself will say what is wrong, if anything.
        earlier = read_run(run_dir)
        if earlier.kind == "command" and earlier.result.stop_reason is StopReason.COMPLETED:
            note(
                f"The command has already completed in {run_dir}, so requests that it made then "
                "get their old answers. For new ones, give --no-reuse or another --run-dir."
            )


def _summarize(result: Result, attempt: _Attempt, run_dir: Path | None) -> None:
    account = attempt.account
    by_model = [(name, use, name not in account.unpriced) for name, use in account.spend.items()]
    summarize(result, sorted(by_model, key=lambda row: -row[1].cost), account.reused)
    if attempt.status is None and run_dir is not None:
        how = "run the same command" if result.interrupted else "raise the limit and run it again"
        note(f"The run is kept in {run_dir}. To go on, {how}.")
