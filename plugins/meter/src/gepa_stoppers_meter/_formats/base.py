"""What the meter needs to know of a wire format."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gepa_stoppers import ToolStep

Json = Mapping[str, Any]


@dataclass
class Reading:
    """What a reply has said about itself so far."""

    headers: Mapping[str, str] = field(default_factory=dict)
    """By their lower-case names."""
    id: str | None = None
    model: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    cost: float | None = None
    """US dollars, if the reply states them."""
    tier: dict[str, str] = field(default_factory=dict)
    fee: float = 0.0
    """US dollars for a tool that the model always uses, which its usage leaves out."""
    containers: set[str] = field(default_factory=set)
    """The ids of those that ran its code. Each has a fee, however many calls use it."""
    searches: set[str] = field(default_factory=set)
    continuation: object = None
    """The token with which a later request can have the model write on."""
    reasoning_ids: set[str] = field(default_factory=set)
    """Of the items that a later request may send back by their ids alone."""
    output: list[Json] = field(default_factory=list)
    """What it adds to a conversation that the server stores."""
    open_answers: set[str] = field(default_factory=set)
    """Those of a stream's several answers that have begun, and not yet ended."""
    finished: bool = False
    """Whether the model has ended its answer, well or not."""
    hit_cap: bool = False
    may_hide_a_cut: bool = False
    """Whether it ended in a way that some servers report even when the cap cut it."""
    failed: bool = False

    def note(
        self, *, id: object = None, model: object = None, usage: object = None, **tier: object
    ) -> None:
        """Later events add to earlier ones, and leave out, null or zero what has not changed."""
        self.id = id if isinstance(id, str) else self.id
        self.model = model if isinstance(model, str) and model else self.model
        self.usage |= {
            key: amount
            for key, amount in table(usage).items()
            if amount is not None and (amount != 0 or key not in self.usage)
        }
        self.tier |= tier_of(**tier)


class ServerTool(NamedTuple):
    """Work that the server may do between the model's turns, with the allowance for each use."""

    name: str
    tokens: int
    """What a use adds to the conversation, which the model then reads again."""
    fee: float = 0.0
    uses: int | None = None
    """The most that the request allows, if it says."""
    can_be_limited: bool = False
    """Whether the format's `with_tool_uses` limits it."""


SEARCH = ServerTool("web search", 10_000, 0.035)
FETCH = ServerTool("web fetch", 20_000)
FILE_SEARCH = ServerTool("file search", 8_000, 0.0025)
TOOL_SEARCH = ServerTool("tool search", 500)
CODE = ServerTool("code execution", 5_000, 0.01)
CODE_CONTAINER_FEE = 0.03


class Format:
    """One kind of request and its replies. Subclass it, and give at least `path` and `read`.

    Every method takes any JSON at all, since it is for the server to reject a wrong request.
    """

    path: str
    """A regular expression for the end of the URL's path."""
    writes = True
    """Whether the model writes output, which a cap has to bound."""
    operation = "chat"
    """As OpenTelemetry names it, for a format that `writes`."""
    takes_a_cap = True
    cap_field = "max_tokens"
    conversation_field = "messages"
    session_fields: Collection[str] = ()
    """Those that name a session or a user, and which no model reads."""
    kept_headers: tuple[str, ...] = ()
    """The starts of the names of those that are a part of a reply, and so are kept with it."""
    keep_alive = b": keep-alive\n\n"
    """What a client of its streams passes over."""

    def unwrapped(self, body: Json) -> Json:
        """The request as all the other methods see it."""
        return body

    def wrapped(self, body: Json, original: Json) -> Json:
        """Undoes `unwrapped`, for a request that has been changed."""
        return body

    def is_a_call(self, body: Json) -> bool:
        """For a server that is not known to be a provider, since other APIs have such paths too."""
        return "model" in body

    def model(self, path: str, body: Json) -> str:
        return str(body.get("model") or "")

    def is_stream(self, path: str, body: Json) -> bool:
        return bool(body.get("stream"))

    def steps(self, body: Json) -> Iterable[ToolStep]:
        return ()

    def continues(self, body: Json) -> str | None:
        """The id of the reply or of the stored conversation that it adds to."""
        return str(body.get("previous_response_id") or "") or None

    def without_session(self, body: Json) -> Json:
        """Less what differs from one run of a program to the next, and cannot change the reply."""
        return {name: value for name, value in body.items() if name not in self.session_fields}

    def tier(self, body: Json) -> dict[str, str]:
        return tier_of(service_tier=body.get("service_tier"))

    def prompts(self, body: Json) -> int:
        """At most how many inputs it has that may each fill the context, as embeddings' do."""
        lists = () if self.writes else (each for each in body.values() if isinstance(each, list))
        return max([1, *map(len, lists)])

    def cap(self, body: Json) -> int | None:
        """The request's own cap on each answer."""
        return count(body.get(self.cap_field))

    def default_cap(self, *, is_own_host: bool) -> int | None:
        """The cap that the server puts on a request with none. Ours must not raise it."""
        return None

    def is_cap_heeded(self, body: Json, *, is_own_host: bool) -> bool:
        """Whether any server reads the field that has the request's own cap."""
        return True

    def thinking_budget(self, body: Json) -> int:
        """A cap has to be above this."""
        return count(table(body.get("thinking")).get("budget_tokens")) or 0

    def output_bound(self, body: Json, cap: int) -> int:
        """It must grow in a straight line with `cap`."""
        return cap

    def cache_writes(self, body: Json) -> tuple[str, ...]:
        """The kinds of cache write that its input may be billed as."""
        return ("cache_write",)

    def server_tools(self, body: Json) -> Iterator[ServerTool | str]:
        """What the server may do besides one reply. A text names a thing that has no allowance."""
        return iter(())

    def has_effects(self, body: Json) -> bool:
        """Whether sending it twice would do something twice, besides using its server's tools."""
        return False

    def is_queued(self, body: Json) -> bool:
        """Whether its reply only says where to fetch the answer later."""
        return False

    def cap_fields(self, *, is_own_host: bool) -> list[tuple[str, ...]]:
        """The sets of fields in which to send a cap, in the order to try them."""
        return [(self.cap_field,)]

    def with_cap(self, body: Json, cap: int, fields: tuple[str, ...]) -> Json:
        return {**body, **dict.fromkeys(fields, cap)}

    def with_tool_uses(self, body: Json, uses: int) -> Json:
        """For the tools that `can_be_limited`."""
        return body

    def asking_for_usage(self, body: Json) -> Json | None:
        """The request, changed so that its reply tells its usage. None if it will anyway."""
        return None

    def counting_request(self, path: str, body: Json) -> tuple[str, Json] | None:
        """The path and the body of a free request that counts this one's input."""
        return None

    def counted(self, reply: Json) -> int | None:
        """What the reply to a `counting_request` says."""
        return count(reply.get("input_tokens"))

    def read(self, reading: Reading, document: Json) -> None:
        """Take in a whole reply, or one event of a stream."""
        raise NotImplementedError

    def ends_stream(self, data: str, reading: Reading) -> bool:
        """Whether a client may take the event with this data, just read, for the last."""
        return reading.finished

    def usage(self, reading: Reading) -> Mapping[str, Any]:
        """`input_tokens`, `output_tokens` and any other of genai-prices' counts, or `total_tokens`.

        Raises ValueError, or gives no tokens, if the reply did not say.
        """
        return reading.usage

    def most_reasoning(self, reading: Reading, output_tokens: int) -> int:
        """How much of a reply's output may have been reasoning."""
        return output_tokens

    def error(self, status: int, message: str) -> Json:
        """An error's body, in the shape that this format's SDKs read."""
        kind = "permission_error" if status == 403 else "invalid_request_error"
        return {
            "type": "error",
            "error": {"type": kind, "code": "gepa_stoppers", "message": message},
        }

    def error_event(self, status: int, message: str) -> bytes:
        return f"event: error\ndata: {json.dumps(self.error(status, message))}\n\n".encode()


def extracted(price_list: str, flavor: str, document: Json) -> dict[str, Any]:
    """The counts that genai-prices finds in a reply of that provider's. Raises ValueError."""
    from genai_prices.data_snapshot import get_snapshot

    provider = get_snapshot().find_provider(None, price_list, None)
    try:
        return dict(vars(provider.extract_usage(document, api_flavor=flavor)[1]))
    except (AttributeError, TypeError) as error:  # genai-prices trusts some fields' types.
        raise ValueError("the usage is malformed") from error


def tier_of(**named: object) -> dict[str, str]:
    return {key: name.lower() for key, name in named.items() if isinstance(name, str)}


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def count(value: object) -> int | None:
    """A positive count, as a lenient server would read it. To llama.cpp, -1 means no cap."""
    try:
        number = int(float(value)) if isinstance(value, int | float | str) else 0
    except (ValueError, OverflowError):
        return None
    return min(number, 10**12) if number > 0 else None
