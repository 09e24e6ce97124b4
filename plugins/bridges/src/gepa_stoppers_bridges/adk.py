"""A Google ADK agent as a task for `evolve`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from gepa_stoppers import ConfigurationError, Evaluation, Trial, report_usage

from ._extras import needs_extra
from ._meter import HostMeter, Prices, name_of

with needs_extra("adk"):
    from google.adk.agents import LlmAgent
    from google.adk.events import Event
    from google.adk.runners import InMemoryRunner
    from google.genai.types import Content, Part

    from ._adk_calls import ADK_CALLS

__all__ = ["AgentTask"]

_NAME = "gepa_stoppers"


class AgentTask:
    """Evolves an `LlmAgent`'s instruction. The agent itself is left as it was.

    An example is a mapping with `input`, and maybe `expected` and the session's `state`. `scorer`
    is a function of `(output, example)` or a gepa-adk `Scorer`. `propose` is as in any `Task`.
    """

    def __init__(
        self,
        agent: LlmAgent,
        *,
        scorer: Any,
        propose: Callable[..., Any],
        prices: Prices | None = None,
    ) -> None:
        if not (isinstance(agent, LlmAgent) and isinstance(agent.instruction, str)):
            raise ConfigurationError("AgentTask: agent is an LlmAgent whose instruction is text")
        if not callable(propose):
            raise ConfigurationError("AgentTask: propose is a function, as in any Task")
        self.components = {"instruction": agent.instruction}
        self._meter = HostMeter(prices, "AgentTask")
        self.propose = _MeteredProposer(propose, self._meter)
        self._agent = agent
        self._scorer = _scoring_function(scorer)

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        """Refuse, before anything is spent, an example or a model that could not work."""
        for example in examples:
            if not (isinstance(example, Mapping) and isinstance(example.get("input"), str)):
                raise ConfigurationError("AgentTask: each example is a mapping with an input text")
        if "cost" in needs:
            self._meter.require_price(name_of(self._agent.canonical_model))

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        report_usage(tokens=0, cost=0)  # An evaluation that a callback answers is free, not unseen.
        with self._meter, ADK_CALLS.using(self._meter):
            events = await self._run(candidate["instruction"], example)
            output = _answer(events)
            given = await self._meter.call(self._scorer, output, example, kind="scorer")
        scored = given if isinstance(given, Evaluation) else Evaluation(given)
        return replace(
            scored,
            output=output if scored.output is None else scored.output,
            trace=_trace(events) if scored.trace is None else scored.trace,
        )

    async def _run(self, instruction: str, example: Any) -> list[Event]:
        agent = self._agent.clone(update={"instruction": instruction})
        # The runner is not closed, as that would close toolsets which other evaluations are using.
        runner = InMemoryRunner(agent, app_name=_NAME)
        session = await runner.session_service.create_session(
            app_name=_NAME, user_id=_NAME, state=example.get("state")
        )
        message = Content(role="user", parts=[Part(text=example["input"])])
        events = runner.run_async(user_id=_NAME, session_id=session.id, new_message=message)
        async with aclosing(events):
            return [event async for event in events]


def _scoring_function(scorer: Any) -> Callable[[str, Any], Any]:
    if hasattr(scorer, "async_score"):
        return partial(_score_as_gepa_adk, scorer)
    try:
        # Some built-ins have no signature, and Python 3.14 evaluates the annotations in one.
        with suppress(ValueError, NameError):
            inspect.signature(scorer).bind("output", "example")
    except TypeError:
        raise ConfigurationError(
            "AgentTask: scorer is a function of (output, example), or a gepa-adk Scorer"
        ) from None
    return cast(Callable[[str, Any], Any], scorer)


async def _score_as_gepa_adk(scorer: Any, output: str, example: Any) -> Evaluation:
    score, details = await scorer.async_score(example["input"], output, example.get("expected"))
    return Evaluation(score, feedback=details.get("feedback"))


class _MeteredProposer:
    """It keeps the attributes that `evolve` looks for, such as `preflight`."""

    def __init__(self, propose: Callable[..., Any], meter: HostMeter) -> None:
        self.__wrapped__, self._meter = propose, meter

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    async def __call__(self, component: str, candidate: dict[str, str], trials: list[Trial]) -> Any:
        with ADK_CALLS.using(self._meter):
            arguments = component, candidate, trials
            return await self._meter.call(self.__wrapped__, *arguments, kind="proposer")


def _answer(events: list[Event]) -> str:
    """ADK reports a model's failure as an event, which must not be scored as an empty answer."""
    last = next((each for each in reversed(events) if each.content or each.error_code), None)
    if last is not None and last.content is None:
        raise RuntimeError(f"the agent failed: {last.error_code}: {last.error_message}")
    parts = (last and last.content and last.content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def _trace(events: list[Event]) -> list[dict[str, object]] | None:
    results = {each.id: each.response for e in events for each in e.get_function_responses()}
    return [
        {"tool": call.name, "arguments": call.args, "result": results.get(call.id)}
        for event in events
        for call in event.get_function_calls()
    ] or None
