"""Says which task wraps another framework's object. Every run imports this, so it imports none."""

from __future__ import annotations

from gepa_stoppers import hookimpl

_ADK = """\
this is an ADK agent. Wrap it in an AgentTask:

    from gepa_stoppers_bridges.adk import AgentTask
    from gepa_stoppers_llm import Proposer

    task = AgentTask(agent, scorer="exact", propose=Proposer("openai/gpt-4.1"))

The scorer may also be a critic agent, a gepa-adk Scorer or a function."""

_DSPY = """\
this is a DSPy program. Wrap it in a ProgramTask:

    from gepa_stoppers_bridges.dspy import ProgramTask

    task = ProgramTask(program, metric, reflection_lm="openai/gpt-4.1")"""

_GEPA = """\
this is a gepa adapter. Wrap it in an AdapterTask:

    from gepa_stoppers_bridges.gepa import AdapterTask

    task = AdapterTask(adapter, seed_candidate{})"""


@hookimpl
def task_hint(task: object) -> str | None:
    modules = [kind.__module__ for kind in type(task).__mro__]
    if "google.adk.agents.base_agent" in modules:
        return _ADK
    if "dspy.primitives.module" in modules:
        return _DSPY
    if hasattr(task, "make_reflective_dataset"):  # A protocol, which few adapters inherit from.
        proposes = getattr(task, "propose_new_texts", None) is not None
        return _GEPA.format("" if proposes else ', reflection_lm="openai/gpt-4.1"')
    return None
