"""A policy as the hooks and the stop condition of ai-query's `generate_text` and `stream_text`."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from gepa_stoppers import ToolCall

from ._extras import needs_extra

with needs_extra("ai-query", python="3.12"):
    from ai_query.model import LanguageModel
    from ai_query.types import StepControl, StepFinishEvent, StepStartEvent, StopDecision

    from ._agent import BlockBridge
    from ._ai_query_calls import MeteredProvider, MeteredTool

__all__ = ["Bridge"]


class Bridge(BlockBridge):
    """`async with Bridge(policy) as stop: await generate_text(**stop.arguments(model=...))`"""

    _kind = "ai-query run"
    _how_to_attach = "give ai-query stop.arguments(...)"

    def arguments(
        self,
        *,
        model: LanguageModel,
        stop_when: Any = None,
        on_step_start: Any = None,
        on_step_finish: Any = None,
        **others: Any,
    ) -> dict[str, Any]:
        """The arguments that were given, with the policy added to the hooks and conditions.

        A condition alone would be asked neither before the first step nor after the last.
        """
        loop = self._loop
        provider: Any = MeteredProvider(model.provider, loop, self._meter)
        if tools := others.get("tools"):
            others["tools"] = {key: MeteredTool(each, loop) for key, each in tools.items()}

        async def start(event: StepStartEvent) -> StepControl | None:
            control: StepControl | None = await _call(on_step_start, event)
            if (control and control.stop) or await loop.admit():
                return control
            return StepControl(stop=True, stop_reason=loop.reason)

        async def finish(event: StepFinishEvent) -> None:
            step = event.step
            if step.finish_reason == MeteredProvider.STOPPED:
                return
            loop.replied(step.text, (ToolCall(c.id, c.name, c.arguments) for c in step.tool_calls))
            for each in step.tool_results:
                loop.answered(each.tool_call_id, each.result, failed=each.is_error)
            await _call(on_step_finish, event)

        async def condition(steps: object) -> StopDecision:
            if not await loop.should_stop():
                return StopDecision(False)
            names = ", ".join(cause.name for cause in loop.run.stopped_by)
            return StopDecision(True, names, loop.reason)

        own = stop_when if isinstance(stop_when, list) else [stop_when] if stop_when else []
        return {
            "model": replace(model, provider=provider),
            "stop_when": [condition, *own],
            "on_step_start": start,
            "on_step_finish": finish,
            **others,
        }


async def _call(hook: Any, event: object) -> Any:
    result = hook(event) if hook else None
    return await result if inspect.isawaitable(result) else result
