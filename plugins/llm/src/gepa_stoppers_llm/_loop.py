"""The tool loop: ask the model, run its tools, and go round until it answers or is stopped."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from pydantic_ai.messages import ModelResponse, TextPart

from gepa_stoppers import (
    AsyncRun,
    Result,
    Stopped,
    StopperState,
    StopReason,
    Supervisor,
)
from gepa_stoppers_calls import StepResult

from ._checkpoints import Checkpoints, Reply
from ._clients import client_of
from ._conversation import Conversation
from ._errors import check_arguments
from ._models import as_model
from ._policy import SUPPLIES, tool_loop_policy
from ._reasoning import NATIVE_TAGS, as_written, without_reasoning
from ._results import OnStep, TextResult, TokenUsage
from ._retry import Caller
from ._stream import TextQueue
from ._text import clipped
from ._tools import ToolCalls, tools_by_name

_FINAL_ANSWER_PROMPT = "No more tools can be called. Give your best answer now, from what you have."
_RAISE_THE_CAP = (
    " Reasoning counts towards it. Raise max_output_tokens, or max_reflection_tokens for an "
    "Agent's reflection model."
)
_CUT_SHORT = {
    "length": "the reply reached its output cap",
    "content_filter": "the provider's content filter ended the reply",
    "error": "the provider ended the reply with an error",
}


@dataclass(frozen=True)
class Request:
    """The arguments of `generate_text` and `stream_text`."""

    model: object
    prompt: str | None
    messages: Sequence[object] | None
    system: str | None
    tools: Any
    stop_when: object
    on_step_finish: OnStep | None
    observers: object
    max_output_tokens: int | None
    final_answer: bool
    run_dir: str | Path | None
    max_tool_result_length: int | None


class ToolLoop:
    def __init__(self, request: Request, queue: TextQueue | None = None) -> None:
        self._client = client_of(as_model(request.model))
        self._tools = tools_by_name(request.tools)
        self._conversation = Conversation(
            request.messages or (), request.prompt, request.system, self._tools
        )
        self._caller = Caller(
            self._client,
            self._conversation,
            request.max_output_tokens,
            queue.write if queue else None,
        )
        self._policy = tool_loop_policy(request.stop_when, self._tools)
        self._observers = _observers(request)
        self._final_answer = request.final_answer
        self._queue = queue
        self._run_dir = request.run_dir
        self._longest_result = request.max_tool_result_length
        self._checkpoints: Checkpoints | None = None
        self._steps: list[StepResult] = []

    async def run(self) -> TextResult:
        supervisor = Supervisor(
            self._policy,
            run_dir=self._run_dir,
            depends_on=self._conversation.contents(),
            observers=self._observers,
            supplies=SUPPLIES,
            kind="tool loop",
            summarize=self._summarize,
        )
        async with supervisor as run, self._client.opened():
            if self._run_dir is not None:
                self._checkpoints = await Checkpoints.of(run, self._run_dir)
            try:
                await self._take_steps(run)
            except Stopped:
                if run.poll():  # Else it is an enclosing run that has stopped.
                    await self._ask_for_final_answer(run)
                raise
            await self._ask_for_final_answer(run)
        return cast(TextResult, run.result)

    async def _take_steps(self, run: AsyncRun) -> None:
        is_budgeted = not {"tokens", "cost"}.isdisjoint(run.policy.needs)
        leave_room = self._final_answer and bool(self._tools) and is_budgeted
        while True:
            reply = await self._step(run, leave_room=leave_room)
            if not reply.response.tool_calls:
                run.finish(StopReason.COMPLETED, self._ending(reply.response))
                return
            if run.poll() and not reply.reused:  # The next reply may be kept too, and so be free.
                return

    async def _ask_for_final_answer(self, run: AsyncRun) -> None:
        if not self._final_answer or (self._steps and not self._steps[-1].tool_calls):
            return
        messages = self._conversation.messages
        self._conversation.add_prompt(_FINAL_ANSWER_PROMPT)
        asked = messages[-1]
        try:
            await self._step(run, closing=True)
        finally:
            if messages[-1] is asked:
                messages.pop()

    async def _step(
        self, run: AsyncRun, *, closing: bool = False, leave_room: bool = False
    ) -> Reply:
        try:
            reply = await self._reply(run, closing, leave_room)
        finally:
            if fragment := "".join(self._caller.streamed):
                self._conversation.add_reply(ModelResponse([TextPart(fragment)]))
                self._steps.append(StepResult(**vars(run.state), text=fragment, truncated=True))
        self._conversation.add_reply(response := reply.response)
        calls = ToolCalls(response, self._tools, len(self._steps), self._checkpoints, self._clip)
        try:
            if response.tool_calls:
                await self._wait_for_reader()
                await calls.perform(run)
        finally:
            step = partial(
                StepResult,
                text=self._text_of(response),
                tool_calls=calls.calls,
                tool_results=(results := calls.results),
                truncated=response.finish_reason in _CUT_SHORT,
            )
            self._steps.append(step(**vars(run.state)))
            if results:
                self._conversation.add_results(results)

        def view(state: StopperState) -> StepResult:
            self._steps[-1] = step(**vars(state))
            return self._steps[-1]

        checkpoints = self._checkpoints if reply.reused else None
        if checkpoints and (recorded := checkpoints.recorded(self._steps[-1])):
            self._steps[-1] = recorded
        else:
            await run.record(view=view)
        return reply

    async def _reply(self, run: AsyncRun, closing: bool, leave_room: bool) -> Reply:
        caller = self._caller

        async def ask() -> Reply:
            before = astuple(caller.usage)
            response = await caller.reply(run, closing=closing, leave_room=leave_room)
            return Reply(response, TokenUsage(*map(operator.sub, astuple(caller.usage), before)))

        if self._checkpoints is None:
            return await ask()
        reply = await self._checkpoints.reply(len(self._steps), ask, closing)
        if reply.reused:
            caller.usage += reply.usage
            if self._queue is not None and (text := self._text_of(reply.response)):
                self._queue.write(text)
        return reply

    def _ending(self, reply: ModelResponse) -> str:
        """A reply that is no whole answer is also logged, since few callers read explanations."""
        ending = _CUT_SHORT.get(reply.finish_reason or "")
        if ending is None and self._text_of(reply).strip():
            return "the model gave its answer"
        ending = ending or "the reply was empty, or held nothing but reasoning"
        advice = _RAISE_THE_CAP if reply.finish_reason == "length" else ""
        self._client.warnings.once(ending, f"{self._client.name}: {ending}.{advice}")
        return ending

    def _text_of(self, reply: ModelResponse) -> str:
        """Other tags than `<think>` stay, as a caller may have asked for them. So does a stream."""
        text = as_written(reply)
        return text if self._queue else without_reasoning(text, NATIVE_TAGS)

    def _clip(self, result: str) -> str:
        if (longest := self._longest_result) is None or len(result) <= longest:
            return result
        self._client.warnings.once(
            "clipped",
            f"a tool's result of {len(result):,} characters was clipped to {longest:,}. "
            "To send more, raise max_tool_result_length.",
        )
        return clipped(result, longest)

    async def _wait_for_reader(self) -> None:
        """Nothing more is done for a reader who turns out to have left."""
        if self._queue is not None:
            await self._queue.drained()

    def _summarize(self, result: Result) -> TextResult:
        summary = TextResult(
            **vars(result),
            text=self._steps[-1].text if self._steps else "",
            steps=tuple(self._steps),
            messages=self._conversation.messages,
            usage=self._caller.usage,
        )
        if self._queue is not None:
            self._queue.result = summary
        return summary


def _observers(request: Request) -> list[object]:
    given, callback = request.observers, request.on_step_finish
    observers = list(given) if isinstance(given, list | tuple) else [given]
    if callback is not None:
        check_arguments(callback, "on_step_finish", "step")
        # Hooks are given the arguments that they name, so the name here must be `state`.
        observers.insert(0, SimpleNamespace(on_iteration=lambda state: callback(state)))  # noqa: PLW0108
    return observers
