import pickle
import socket
from datetime import date
from functools import partial
from typing import Annotated

import anyio
import pytest
from pydantic import BaseModel

from gepa_stoppers import ConfigurationError
from gepa_stoppers_llm import Field, generate_text, tool
from tests.llm.helpers import add, results_of, scripted
from tests.meter.provider import Reply, calling

pytestmark = pytest.mark.anyio


class Guest(BaseModel):
    name: str


async def answers(tools, *calls):
    result = await generate_text(scripted(list(calls), "Done."), "Go.", tools=tools)
    assert result.text == "Done."
    return results_of(result.steps[0])


def test_the_schema_comes_from_the_signature():
    @tool
    def find(json: Annotated[str, Field(description="What")], schema: int = Field(3, ge=1)):
        """Finds things."""

    assert find.description == "Finds things."
    assert find.schema["required"] == ["json"]
    assert find.schema["properties"] == {
        "json": {"type": "string", "description": "What"},
        "schema": {"type": "integer", "default": 3, "minimum": 1},
    }


async def test_what_a_partial_has_bound_is_hidden_from_the_model():
    def balance(currency: str, account: str):
        """Reads a balance."""
        return f"{account}: 5 {currency}"

    mine = tool(partial(balance, account="mine"))
    calls = [("balance", {"currency": "NOK", **more}) for more in ({}, {"account": "yours"})]

    allowed, refused = await answers([mine.function], *calls)

    assert (list(mine.schema["properties"]), mine.description) == (["currency"], "Reads a balance.")
    assert allowed == "mine: 5 NOK"
    assert refused.startswith("Error: invalid arguments. account")


async def test_a_decorated_method_is_bound_to_its_object():
    class Shop:
        def __init__(self, stock):
            self.stock = stock

        @tool(description="Counts an item")
        def count(self, item: str):
            return self.stock[item]

    count = Shop({"nails": 7}).count

    assert (list(count.schema["properties"]), count.description) == (["item"], "Counts an item")
    assert await answers([count], ("count", {"item": "nails"})) == ["7"]


def test_a_decorated_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(add)) is add
    assert pickle.loads(pickle.dumps(tool(description="Hi")(results_of))).description == "Hi"


async def test_arguments_are_converted_and_values_become_json():
    def book(guest: Guest, day: date):
        return {"guest": guest, "weekday": day.weekday()}

    given = {"guest": {"name": "Åse"}, "day": "2025-01-07"}

    assert await answers([book], ("book", given)) == ['{"guest":{"name":"Åse"},"weekday":1}']


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        (("add", {"a": "x"}), "Error: invalid arguments. a: Input should be a valid integer"),
        (("add", {}), "Error: invalid arguments. a: Field required"),
        (("add", {"a": 1, "c": 1}), "Error: invalid arguments. c: Extra inputs"),
        (("add", '{"a": '), "Error: invalid arguments. arguments: Invalid JSON"),
        (("add", "[1]"), "Error: invalid arguments. arguments: Input should be an object"),
        (("sub", {}), "Error: there is no tool named 'sub'. The tools are: add, fail."),
        (("fail", None), "Error: ZeroDivisionError: division by zero"),
    ],
)
async def test_a_failure_goes_back_to_the_model(call, answer):
    failed, worked = await answers({"add": add, "fail": lambda: 1 / 0}, call, ("add", {"a": 1}))

    assert failed.startswith(answer)
    assert worked == "2"


async def test_the_calls_of_one_reply_run_at_once():
    opened = anyio.Event()

    async def wait():
        await opened.wait()
        return "through"

    async def unlock():
        opened.set()
        return "open"

    assert await answers([wait, unlock], ("wait", {}), ("unlock", {})) == ["through", "open"]


async def test_a_call_that_the_cap_cut_off_is_not_run(server):
    server.script(Reply("", [("add", {"a": 1}), ("add", {"a": 2})]), Reply("Sorry."))

    result = await generate_text(server.model(), "Go.", tools=[add], max_output_tokens=1)

    assert "length limit" in results_of(result.steps[0])[0]


@pytest.mark.parametrize(("value", "sent"), [("caf\udce9", "caf?"), (["caf\udce9"], '["caf?"]')])
async def test_text_that_is_not_unicode_can_still_be_sent(server, value, sent):
    server.script(calling("ls"), Reply("Done."))

    await generate_text(server.model(), "Go\udce9", system="In\udce9", tools={"ls": lambda: value})

    system, prompt, _, result = (each["content"] for each in server.bodies[1]["messages"])
    assert (system, prompt, result) == ("In?", "Go?", sent)


def by_position(a, /): ...
def with_socket(a: socket.socket): ...


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([lambda: 1], "'<lambda>' is not a name"),
        ({"my tool": add}, "'my tool' is not a name"),
        ([add, add], "two are named add"),
        ({"add": "add"}, "a tool is a function, not str"),
        (add, "give a list"),
        ([by_position], "by position only"),
        ([with_socket], "with_socket has an argument that JSON cannot describe"),
    ],
)
async def test_bad_tools(tools, message):
    with pytest.raises(ConfigurationError, match=message):
        await generate_text(scripted("Hi."), "Go.", tools=tools)


@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        ({}, "100,008"),
        ({"max_tool_result_length": 8}, "200,000"),
        ({"max_tool_result_length": None}, ""),
    ],
)
async def test_a_huge_result_is_clipped_and_says_so(caplog, options, left_out):
    whole, model = "head" + "x" * 200_000 + "tail", scripted([("log", {})], "Done.")

    result = await generate_text(model, "Go.", tools={"log": lambda: whole}, **options)

    [text] = results_of(result.steps[0])
    note = f" [... {left_out} characters left out ...] " if left_out else ""
    assert (text.replace("x", ""), result.text) == (f"head{note}tail", "Done.")
    assert result.messages[2].parts[0].content == text
    assert ("raise max_tool_result_length" in caplog.text) == bool(left_out)
