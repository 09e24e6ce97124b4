"""One request of a framework to its model, which the framework makes in its own way."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

from gepa_stoppers import CallRecord, ConfigurationError, EvolutionError, ModelCall

from ._call import MeteredCall
from ._clients import processes
from ._formats.base import Reading
from ._formats.openai import Chat
from ._http import Refusal, Request
from ._providers.base import Provider
from ._routes import Route
from ._scope import Scope, Terms

T = TypeVar("T")


class ModelName(NamedTuple):
    """A model, as a framework names it."""

    name: str
    provider: str = ""
    """Such as `"openai"`, or another id in genai-prices."""
    url: str = ""


class _InProcess(Chat):
    def is_cap_heeded(self, body: Mapping[str, Any], *, is_own_host: bool) -> bool:
        return True

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        return reading.usage


class Step:
    """A block, for `with` or `async with`, around one request. `Meter.step` makes it.

    A request over HTTP is seen as it is sent. For any other model, the step is given the request,
    and is then itself the call: it is checked, bounded and reserved as the block begins, and
    charged for what `report` says. If an HTTP call turns up inside it, that takes its place.
    """

    def __init__(
        self,
        enter: Callable[[Step], AbstractContextManager[Scope]],
        model: ModelName,
        request: Mapping[str, Any] | None,
        terms: Terms,
    ) -> None:
        self.terms = terms
        self.cap = terms.cap
        """Inside the block, for a model that is not on HTTP: the output cap to give it, if any."""
        self._enter, self._model = enter, model
        self._body: dict[str, Any] = {**(request or {}), "model": model.name}
        self._body |= {"max_tokens": terms.cap} if terms.cap else {}
        self._is_described = request is not None
        self._calls: list[MeteredCall] = []
        self._own: MeteredCall | None = None
        self._reading: Reading | None = None
        self._is_free = False
        self._stack = AsyncExitStack()

    @property
    def records(self) -> list[CallRecord]:
        return [record for call in self._calls for record in call.records]

    @property
    def problem(self) -> str | None:
        """Why the meter gave its last call an error: a plugin refused it, or our cap cut it."""
        return self._calls[-1].problem if self._calls else None

    def report(
        self, input_tokens: int, output_tokens: int, *, hit_cap: bool = False, **counts: int
    ) -> None:
        """What the framework says that it used. `counts` have genai-prices' names.

        This is passed over if the call was seen on HTTP.
        """
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, **counts}
        self._reading = Reading(usage=usage, hit_cap=hit_cap, finished=True)

    def report_error(self, status: int | None) -> None:
        """The provider gave an error reply. With None, it could not be reached.

        This is passed over if the call was seen on HTTP.
        """
        if self._own:
            self._own.fail(status)

    def report_no_call(self) -> None:
        """The model was never reached, as when the framework's cache answered."""
        self._is_free = True

    def began(self, call: MeteredCall) -> None:
        self._calls.append(call)

    def hand_over(self) -> None:
        if (own := self._own) is not None and own.is_in_flight:
            self._own, self.terms = None, replace(self.terms, evaluations=0)
            own.withdraw()

    async def __aenter__(self) -> Self:
        await self._begin(blocking=False)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._end(error)

    def __enter__(self) -> Self:
        without_a_loop(self._begin(blocking=True))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        without_a_loop(self._end(error))

    async def _begin(self, *, blocking: bool) -> None:
        async with AsyncExitStack() as stack:
            self._scope = stack.enter_context(self._enter(self))
            self._call = processes.model_call(self._model.url or None, blocking=blocking)
            if self._is_described and self._call.has_payer and not self._call.is_inside_a_call:
                own = described_call(self._call, self._scope, self._model, self._body)
                try:
                    bound = await own.prepare(None)
                except Refusal as refusal:
                    self._call.fail(refusal)
                except EvolutionError:
                    await self._call.until_told()
                    raise
                await self._stack.enter_async_context(own.reserved())
                self._own, self.cap = own, bound.cap or self.cap
            self._scope_stack = stack.pop_all()

    async def _end(self, error: BaseException | None) -> None:
        own = self._own
        async with self._scope_stack:
            async with self._stack:
                if own and self._is_free:
                    own.withdraw()
                elif own and (self._reading or error is None):
                    await own.settle(self._reading or Reading(), None, can_repeat=False)
                for call in self._calls:
                    call.abandon()
            if own and (error is None or isinstance(error, Exception)):
                await self._call.until_told()
            if error is None and own and own.records and own.records[-1].outcome == "cut":
                await own.give_up_on_cut()
                raise EvolutionError(own.problem)
            if error is None and not (self._is_counted or self._call.is_inside_a_call):
                await self._count_unseen()

    @property
    def _is_counted(self) -> bool:
        """An answer after nothing but errors came from some other model, as in a fallback."""
        outcomes = {record.outcome for record in self.records}
        is_answered = self._reading is not None and any(self._reading.usage.values())
        return self._is_free or bool(outcomes - {"failed", "refused"} if is_answered else outcomes)

    async def _count_unseen(self) -> None:
        if not self._call.has_payer:
            return
        call = described_call(self._call, self._scope, self._model, self._body)
        await call.count_afterwards(self._reading or Reading())
        if self._call.needs:
            problem = (
                f"spend is limited, but the meter did not see the call to {self._model.name!r}, so "
                "no limit held it. It is sent in a way or in a format that the meter does not know."
            )
            self._call.fail(ConfigurationError(problem))


def described_call(
    call: ModelCall, scope: Scope, model: ModelName, body: Mapping[str, Any]
) -> MeteredCall:
    """For a model that is known only by its name."""
    request, providers = Request("POST", model.url, {}), scope.account.providers
    provider = next((each for each in providers.all if each.serves(request)), None)
    provider = provider or providers.named(model.provider)
    if provider is None:
        provider = Provider()
        provider.name = provider.price_list = model.provider
    return MeteredCall(call, scope, request, Route(provider, _InProcess(), True), b"", body)


def without_a_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run the coroutine of a blocking call, which blocks wherever it would wait."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call waited for an event loop")
