"""Describes what an agent's answers depend on, in the same way in every process."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.tools.agent_tool import AgentTool
from pydantic import BaseModel

from gepa_stoppers_meter import ModelName

from .._meter import name_of

_DELIVERY_OPTIONS = {"http_options", "labels", "max_output_tokens"}
_LITELLM_OPTIONS = ("reasoning_effort", "seed", "temperature", "thinking", "top_k", "top_p")


def models_of(agent: BaseAgent) -> object:
    """Keys, addresses and caps are left out, since a resume may have to change them."""
    return {each.name: [model_name(each), _options(each)] for each in llm_agents(agent)}


def definition_of(agent: BaseAgent) -> object:
    return {
        each.name: [each.instruction, sorted(map(_tool_name, each.tools)), schema_of(each)]
        for each in llm_agents(agent)
    }


def llm_agents(agent: BaseAgent) -> Iterator[LlmAgent]:
    """The agent, and those that it delegates to."""
    delegates = list(agent.sub_agents)
    if isinstance(agent, LlmAgent):
        yield agent
        delegates += [tool.agent for tool in agent.tools if isinstance(tool, AgentTool)]
    for delegate in delegates:
        yield from llm_agents(delegate)


def model_name(agent: LlmAgent) -> ModelName:
    return name_of(agent.model or agent.canonical_model)


def schema_of(agent: BaseAgent) -> Any:
    schema = getattr(agent, "output_schema", None)
    is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
    return schema.model_json_schema() if is_model else schema  # type: ignore[union-attr]


def _options(agent: LlmAgent) -> dict[str, object]:
    given = getattr(agent.model, "_additional_args", {})  # Where LiteLlm keeps its arguments.
    options = {name: given[name] for name in _LITELLM_OPTIONS if name in given}
    if config := agent.generate_content_config:
        options |= config.model_dump(exclude=_DELIVERY_OPTIONS, exclude_none=True)
    return options


def _tool_name(tool: object) -> str:
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__))
