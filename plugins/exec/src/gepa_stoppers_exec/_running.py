"""One attempt at a command: starts it, waits for its end or a stop, and says what happened."""

from __future__ import annotations

import asyncio
import functools
import math
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import anyio
from yarl import URL

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    NamedStopper,
    Policy,
    Remaining,
    Result,
    Stopper,
    StopperState,
    StopReason,
    Supervisor,
    house_limits,
)
from gepa_stoppers_cli.commands import load_policy_and_observers, note
from gepa_stoppers_meter import Options
from gepa_stoppers_meter.proxying import Account, KeptReplies, Scope

from ._calls import Calls
from ._certificates import Authority
from ._environment import Environment
from ._forwarding import Forwarder
from ._hosts import Host, parse_host
from ._nesting import Outer
from ._options import NAMES, Flags
from ._outbound import Outbound
from ._process import Command
from ._proxy import Proxy
from ._roots import trust_variables
from ._summary import Summary, clear

_LIMITED, _INTERRUPTED, _FAILED = 124, 75, 1  # The first two are timeout(1)'s and EX_TEMPFAIL.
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
    def __init__(self, command: Command, flags: Flags, policy: Policy, folder: Path) -> None:
        self.ctrl_c = _CtrlC()
        self.run: AsyncRun | None = None
        self._command, self._flags, self._folder = command, flags, folder
        self._status: int | None = None
        """The command's, if it exited by itself."""
        self._kept: KeptReplies | None = None
        self._kept_before = 0
        self._account = account = Account(flags.meter, NAMES)
        self._environment = environment = Environment(
            account.providers.all, os.environ, command.words, intercepts=flags.intercept
        )
        gateways = _gateways(flags, policy)
        named = [*map(Host, account.providers.hosts), *environment.hosts, *gateways]
        self._hosts = list(dict.fromkeys(named)) if flags.intercept else []
        self._authority = Authority(self._hosts, folder) if flags.intercept else None
        self._outbound, warn = Outbound(os.environ), functools.cache(note)
        self._forwarder = Forwarder(account, environment, gateways, self._outbound, warn)
        self._proxy = Proxy(
            environment, self._hosts, self._authority, self._outbound, self._forwarder, warn
        )
        if not flags.intercept and (keys := environment.keys_of_other_providers()):
            note(f"Calls that use {', '.join(keys)} do not pass the meter, and no limit sees them.")

    async def govern(self, supervisor: Supervisor) -> None:
        async with self._proxy.serving():
            with self._command:  # It is ended while the proxy still holds its requests.
                async with supervisor as run:
                    self.run = run
                    if self._flags.reuse:
                        self._kept = KeptReplies(run, self._environment.keys.take_out)
                        self._kept.forget(self._flags.forget)
                        self._kept_before = self._kept.count
                    calls = self._forwarder.calls = Calls(Scope(self._account, kept=self._kept))
                    self._proxy.accept()
                    try:
                        await self._run_command(run, calls)
                    finally:
                        await self._end(calls)

    async def _end(self, calls: Calls) -> None:
        """Some agents take a signal to mean "undo this turn", but keep their work on an error."""
        try:
            if self._status is None and calls.of_waiting_agents():
                await self._command.let_callers_exit(self._proxy.port, calls.tell_agents_of_stop)
        finally:
            calls.close()
            if self._status is None:
                self._command.terminate()

    def summary(self, result: Result, *, has_failed: bool) -> Summary:
        stopped = _INTERRUPTED if result.interrupted else _LIMITED
        status = stopped if self._status is None else self._status
        return Summary(
            result=result,
            exit_status=_FAILED if has_failed else status,
            command_status=self._status,
            is_at_a_limit=self.run is not None and _is_at_a_limit(self.run),
            account=self._account,
            sent_elsewhere=self._proxy.sent_elsewhere,
            run_dir=self._flags.run_dir,
            kept_before=self._kept_before,
            kept_now=self._kept.count if self._kept else 0,
        )

    def _variables(self, run: AsyncRun) -> dict[str, str]:
        proxy, outer = self._proxy, Outer.read()
        variables = self._environment.for_command(proxy.base_url)
        variables |= self._outbound.variables(proxy.url, proxy.address, self._hosts)
        if self._authority:
            variables |= trust_variables(os.environ, self._authority.certificate, self._folder)
            variables["NODE_USE_ENV_PROXY"] = "1"
        budgets = [*filter(None, (leaf.budget_id for leaf in run.policy.leaves)), *outer.budgets]
        urls = {
            proxy.base_url + each.provider.name: (_without_password(each.base_url), each.version)
            for each in self._environment.destinations
        }
        this_one = Outer(proxy.base_url, budgets, self._hosts or outer.hosts, urls)
        return variables | this_one.variables()

    async def _run_command(self, run: AsyncRun, calls: Calls) -> None:
        if run.poll() and not (self._kept and _only_limits_calls(run)):
            return
        self._command.start(self._variables(run))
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
        self._status = status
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


def _fired(run: AsyncRun) -> list[NamedStopper]:
    names = {cause.name for cause in run.stopped_by}
    return [leaf for leaf in run.policy.leaves if leaf.name in names]


def _is_at_a_limit(run: AsyncRun) -> bool:
    return any(leaf.remaining(run.state) != Remaining() for leaf in _fired(run))


def _only_limits_calls(run: AsyncRun) -> bool:
    """Whether the stop came from counting calls, and not from a clock or from outside."""
    leaves = _fired(run)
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


def _gateways(flags: Flags, policy: Policy) -> list[Host]:
    tables = (each.settings.get("meter") for each in (policy, house_limits("command")))
    given = (host for each in tables if isinstance(each, Options) for host in each.hosts)
    in_files = [parse_host(host, "meter.hosts") for host in given]
    return [*(parse_host(each, "--host") for each in flags.meter.hosts), *in_files]


def _without_password(url: str) -> str:
    return url if (parsed := URL(url)).user is None else str(parsed.with_user(None)).rstrip("/")


def run(words: Sequence[str], flags: Flags) -> int:
    if flags.json_file is not None:
        clear(flags.json_file, flags.run_dir)
    command = Command(words)
    with (
        command.sharing_the_terminal() as signals,
        tempfile.TemporaryDirectory(prefix="gepa-stoppers-") as folder,
    ):
        policy, observers = load_policy_and_observers(
            flags.policy, flags.stops, signals, progress=flags.progress
        )
        attempt = _Attempt(command, flags, policy, Path(folder))
        children = (*policy.children, NamedStopper("ctrl_c", attempt.ctrl_c))
        supervisor = Supervisor(
            Policy("any", children, policy.settings),
            run_dir=flags.run_dir,
            observers=observers,
            supplies=("tokens", "cost"),
            kind="command",
            labels=flags.labels,
            counts_calls_as="iteration",
        )
        try:
            asyncio.run(attempt.govern(supervisor))
        except (Exception, KeyboardInterrupt) as error:
            if attempt.run and attempt.run.result and not isinstance(error, ConfigurationError):
                has_failed = isinstance(error, Exception)
                attempt.summary(attempt.run.result, has_failed=has_failed).tell(flags.json_file)
            raise
        assert attempt.run is not None
        assert attempt.run.result is not None
        summary = attempt.summary(attempt.run.result, has_failed=False)
        summary.tell(flags.json_file)
    return summary.exit_status
