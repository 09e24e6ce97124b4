"""A model call, as plugins see it before and after it is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NoReturn

from ._errors import EvolutionError
from ._protocol import StopperState, Usage

Outcome = Literal["answered", "reused", "cut", "failed", "lost", "refused"]


class CallRefused(EvolutionError):
    """Raise it in `before_call`. The call is not sent, its client hears why, the run goes on."""


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class ToolResult:
    """What the model is told of one tool call."""

    tool_call_id: str
    tool_name: str
    result: str

    @property
    def is_error(self) -> bool:
        return self.result.startswith("Error:")


@dataclass(frozen=True)
class ToolStep:
    """The tool calls of one reply, and the results that they have had, in the same order."""

    tool_calls: tuple[ToolCall, ...]
    tool_results: tuple[ToolResult, ...] = ()
    followed_by: Literal["answer", "user"] | None = field(default=None, compare=False)
    """What came next, if not another step: a reply with no tool call, or the user's own words."""


@dataclass(frozen=True, kw_only=True)
class StepResult(StopperState):
    """The run's state after one reply and its tool calls. Results are in the order of the calls."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[ToolResult, ...] = ()
    truncated: bool = False
    """Whether the output cap, a content filter, a stop or a lost connection cut the reply short."""


class CallRequest:
    """A call that is about to be sent.

    `body` and `steps` are worked out when they are first read, since most rules need neither.
    """

    def __init__(
        self,
        *,
        provider: str,
        model: str,
        host: str,
        labels: Mapping[str, str],
        body: Mapping[str, Any],
        read_steps: Callable[[Mapping[str, Any]], Iterable[ToolStep]],
    ) -> None:
        self.provider = provider
        self.model = model
        self.host = host
        self.labels: Mapping[str, str] = _read_only(labels)
        self._body = body
        self._read_steps = read_steps

    @cached_property
    def body(self) -> Mapping[str, Any]:
        """The request's JSON, which cannot be changed."""
        body: Mapping[str, Any] = _read_only(self._body)
        return body

    @cached_property
    def steps(self) -> tuple[ToolStep, ...]:
        """The conversation's tool calls and their results so far."""
        return tuple(self._read_steps(self.body))

    def __repr__(self) -> str:
        return f"CallRequest({self.provider!r}, {self.model!r}, {self.host!r})"


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    """A call that has ended. It holds no prompt and no reply."""

    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    """When it began."""
    seconds: float = 0.0
    provider: str = ""
    model: str = ""
    operation: str = "chat"
    """Or "embeddings", "text_completion" or "generate_content", as OpenTelemetry names them."""
    outcome: Outcome = "answered"
    status: int | None = None
    """The HTTP status of its reply, if it had one."""
    input_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that was read from a cache."""
    output_tokens: int = 0
    reasoning_tokens: int = 0
    """The part of the output that was reasoning."""
    cost: float | None = 0.0
    """US dollars, or None if the price is not known."""
    estimated: bool = False
    """Whether the tokens and the cost are an estimate, since the provider never reported them."""
    request_id: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    fingerprint: str | None = None
    """A short hash, which is the same for calls whose requests were the same."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usage(self) -> Usage:
        """What it adds to a run's tokens and cost."""
        return Usage(0, self.tokens, self.cost or 0.0)


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise TypeError("a request is read-only")


# Subclasses, and not proxies, so that `json.dumps` and `isinstance` treat them as JSON.
class _ReadOnlyDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse_change
    clear = pop = popitem = setdefault = update = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _ReadOnlyList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _read_only(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _ReadOnlyDict({key: _read_only(each) for key, each in value.items()})
    return _ReadOnlyList(map(_read_only, value)) if isinstance(value, list) else value
