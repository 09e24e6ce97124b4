"""The tool loop: ask the model, run its tools, and go round until it answers or is stopped."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from pydantic_ai.messages import ModelResponse, TextPart

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    Result,
    Stopped,
    StopperState,
    StopReason,
    Supervisor,
)

from ._caller import Caller
from ._conversation import Conversation
from ._errors import check_arguments
from ._models import as_model, client_of
from ._policy import SUPPLIES, is_budgeted, tool_loop_policy
from ._results import StepResult, TextResult
from ._tool_calls import ToolCalls
from ._tools import tools_by_name

if TYPE_CHECKING:
    from ._generate import Request
    from ._stream import Outbox

_LAST_PROMPT = "No more tools can be called. Give your best answer now, from what you have."
_CUT_SHORT = {
    "length": "the reply reached its output cap",
    "content_filter": "the provider's content filter ended the reply",
    "error": "the provider ended the reply with an error",
}


class ToolLoop:
    def __init__(self, request: Request, outbox: Outbox | None = None) -> None:
        self.result: TextResult | None = None
        self._client = client_of(as_model(request.model))
        self._tools = tools_by_name(request.tools)
        self._conversation = Conversation(
            request.messages or (), request.prompt, request.system, self._tools
        )
        self._caller = Caller(
            self._client,
            self._conversation,
            request.max_output_tokens,
            outbox.write if outbox else None,
        )
        self._policy = tool_loop_policy(request.stop_when, self._tools)
        self._observers = _observers(request)
        self._final_answer = request.final_answer
        self._outbox = outbox
        self._steps: list[StepResult] = []

    async def run(self) -> TextResult:
        supervisor = Supervisor(
            self._policy,
            observers=self._observers,
            supplies=SUPPLIES,
            kind="tool loop",
            summarize=self._summarize,
        )
        async with supervisor as run, self._client.connected:
            self._check(run)
            try:
                await self._take_steps(run)
            except Stopped:
                if run.poll():  # Else it is an enclosing run that has stopped.
                    await self._answer_at_last(run)
                raise
            await self._answer_at_last(run)
        return cast(TextResult, run.result)

    def _check(self, run: AsyncRun) -> None:
        self._client.require(run.needs)
        if self._conversation.has_media and is_budgeted(run.needs):
            raise ConfigurationError(
                "messages hold an image or a file, whose tokens are not known before the call, "
                "so a token or cost limit could not hold"
            )

    async def _take_steps(self, run: AsyncRun) -> None:
        leave_room = self._final_answer and bool(self._tools) and is_budgeted(run.policy.needs)
        while True:
            reply = await self._step(run, leave_room=leave_room)
            if not reply.tool_calls:
                why = _CUT_SHORT.get(reply.finish_reason or "", "the model gave its answer")
                run.finish(StopReason.COMPLETED, why)
            if run.poll():
                return

    async def _answer_at_last(self, run: AsyncRun) -> None:
        if not self._final_answer or (self._steps and not self._steps[-1].tool_calls):
            return
        messages = self._conversation.messages
        self._conversation.add_prompt(_LAST_PROMPT)
        asked = messages[-1]
        try:
            await self._step(run, closing=True)
        finally:
            if messages[-1] is asked:
                messages.pop()

    async def _step(
        self, run: AsyncRun, *, closing: bool = False, leave_room: bool = False
    ) -> ModelResponse:
        try:
            reply = await self._caller.reply(run, closing=closing, leave_room=leave_room)
        finally:
            if fragment := "".join(self._caller.streamed):
                self._conversation.add_reply(ModelResponse([TextPart(fragment)]))
                self._steps.append(StepResult(**vars(run.state), text=fragment, truncated=True))
        self._conversation.add_reply(reply)
        calls = ToolCalls(reply, self._tools)
        try:
            if reply.tool_calls:
                await self._wait_for_reader()
                await calls.perform(run)
        finally:
            step = partial(
                StepResult,
                text="".join(part.content for part in reply.parts if isinstance(part, TextPart)),
                tool_calls=calls.calls,
                tool_results=(results := calls.results),
                truncated=reply.finish_reason in _CUT_SHORT,
            )
            self._steps.append(step(**vars(run.state)))
            if results:
                self._conversation.add_results(results)

        def view(state: StopperState) -> StepResult:
            self._steps[-1] = step(**vars(state))
            return self._steps[-1]

        await run.record(view=view)
        return reply

    async def _wait_for_reader(self) -> None:
        """Nothing more is done for a reader who turns out to have left."""
        if self._outbox is not None:
            await self._outbox.drained()

    def _summarize(self, result: Result) -> TextResult:
        budgets = {leaf.name for leaf in self._policy.leaves if is_budgeted(leaf.needs)}
        if not result.total_evaluations and any(each.name in budgets for each in result.stopped_by):
            result = replace(result, explanation=f"{result.explanation}. {self._caller.advice()}")
        self.result = TextResult(
            **vars(result),
            text=self._steps[-1].text if self._steps else "",
            steps=tuple(self._steps),
            messages=self._conversation.messages,
            usage=self._caller.usage,
        )
        return self.result


def _observers(request: Request) -> list[object]:
    given, callback = request.observers, request.on_step_finish
    observers = list(given) if isinstance(given, list | tuple) else [given]
    if callback is not None:
        check_arguments(callback, "on_step_finish", "step")
        # Hooks are given the arguments that they name, so the name here must be `state`.
        observers.insert(0, SimpleNamespace(on_iteration=lambda state: callback(state)))  # noqa: PLW0108
    return observers
