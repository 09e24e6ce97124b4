"""A Google ADK agent as a task for `evolve`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gepa_stoppers import ConfigurationError, Evaluation, Trial, as_evaluation, report_usage

from ._extras import needs_extra
from ._inputs import KnowsInputs
from ._meter import HostMeter, Prices

with needs_extra("adk"):
    from google.adk.agents import LlmAgent

    from ._adk.calls import ADK_CALLS
    from ._adk.identity import definition_of, llm_agents, model_name, models_of
    from ._adk.running import answer_in, ask, tool_calls_in
    from ._adk.scoring import as_scorer

__all__ = ["AgentTask"]


class AgentTask(KnowsInputs):
    """Evolves an `LlmAgent`'s instruction. The agent itself is left as it was.

    An example is a mapping with `input`, and maybe `expected` and the session's `state`. `scorer`
    is the name of a built-in one, a critic agent, a gepa-adk `Scorer`, or a function of
    `(output, example)`. `propose` is as in any `Task`.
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
            raise ConfigurationError(
                'AgentTask: propose is a function, such as Proposer("openai/gpt-4.1")'
            )
        self.components = {"instruction": agent.instruction}
        self._meter = HostMeter(prices, "AgentTask")
        self.propose = _MeteredProposer(propose, self._meter)
        self._agent = agent
        self._scorer = as_scorer(scorer)
        self.perfect_score = self._scorer.perfect_score

    @property
    def depends_on(self) -> Mapping[str, object]:
        """Read as a run starts, since the agent may have changed since the task was made."""
        return {
            "model": models_of(self._agent),
            "agent": definition_of(self._with_instruction("")),
            "scorer": self._scorer.identity,
        }

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        """Refuse, before anything is spent, an example or a model that could not work."""
        for example in examples:
            self._inputs(example)
        self._scorer.prepare(examples)
        if "cost" in needs:
            critics = llm_agents(self._scorer.critic) if self._scorer.critic else ()
            for agent in (self._agent, *critics):
                self._meter.require_price(model_name(agent))

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        report_usage(tokens=0, cost=0)  # An evaluation that a callback answers is free, not unseen.
        agent = self._with_instruction(candidate["instruction"])
        with self._meter, ADK_CALLS.using(self._meter):
            events = await ask(agent, *self._inputs(example))
            output = answer_in(events)
            given = await self._meter.call(self._scorer.score, output, example, kind="scorer")
        scored = as_evaluation(given)
        return replace(
            scored,
            output=output if scored.output is None else scored.output,
            trace=tool_calls_in(events) if scored.trace is None else scored.trace,
        )

    def _inputs(self, example: object) -> tuple[str, Any]:
        if not (isinstance(example, Mapping) and isinstance(example.get("input"), str)):
            raise ConfigurationError("AgentTask: each example is a mapping with an input text")
        return example["input"], example.get("state")

    def _with_instruction(self, instruction: str) -> LlmAgent:
        return self._agent.clone(update={"instruction": instruction})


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
