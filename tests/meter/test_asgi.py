import asyncio
import contextvars

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

from gepa_stoppers import ConfigurationError, ModelCall
from gepa_stoppers_meter import Meter
from gepa_stoppers_meter.asgi import MeterMiddleware
from tests.meter.asking import asking


class Log:
    def __init__(self):
        self.calls = []

    def on_call(self, call):
        self.calls.append((call.labels.get("path"), call.outcome))


@pytest.fixture
def get(client, provider):
    def ask():
        return str(asking().post(client, provider.url).status_code)

    def chunks():
        yield ask()
        yield ask()

    async def with_a_side_task(_):
        await asyncio.gather(asyncio.to_thread(ask), return_exceptions=True)
        return PlainTextResponse("done")

    routes = {
        "/side": with_a_side_task,
        "/plain": lambda _: PlainTextResponse(ask()),
        "/stream": lambda _: StreamingResponse(chunks()),
        "/later": lambda _: PlainTextResponse("soon", background=BackgroundTask(ask)),
        "/free": lambda _: PlainTextResponse("free"),
        "/broken": lambda _: 1 / 0,
    }

    def get(path, policy, other=None, **options):
        """`other` is where other middleware is, which runs the app in a task of its own."""
        middleware = [Middleware(MeterMiddleware, policy=policy, **options)]
        if other:
            passing_on = Middleware(BaseHTTPMiddleware, lambda request, app: app(request))
            middleware.insert(other == "inside", passing_on)
        app = Starlette(routes=[Route(*each) for each in routes.items()], middleware=middleware)
        sent, scope = [], {"type": "http", "method": "GET", "path": path, "headers": []}

        async def send(message):
            sent.append(message)

        async def serve():
            await asyncio.create_task(
                app(scope | {"query_string": b""}, asyncio.Event().wait, send)
            )

        asyncio.run(serve())
        body = b"".join(each["body"] for each in sent[1:])
        return httpx2.Response(sent[0]["status"], content=body), not sent[-1].get("more_body")

    return get


@pytest.mark.parametrize(
    ("path", "calls"), [("/plain", 1), ("/stream", 2), ("/later", 1), ("/free", 0)]
)
def test_each_call_of_a_request_is_its_own(get, path, calls, caplog):
    options = {"labels": lambda scope: {"path": scope["path"]}, "observers": [log := Log()]}
    response, is_whole = get(path, {"max_cost": 1}, **options)
    assert (response.status_code, is_whole, caplog.messages) == (200, True, [])
    assert log.calls == [(path, "answered")] * calls


beside_other_middleware = pytest.mark.parametrize("other", [None, "inside", "outside"])


@beside_other_middleware
@pytest.mark.parametrize("path", ["/plain", "/stream"])
def test_a_refusal_before_the_response_is_429(get, provider, path, other):
    response, _ = get(path, {"max_tokens": 1}, other)
    assert (response.status_code, response.json()["stopped_by"]) == (429, ["max_tokens"])
    assert provider.billed_calls == 0


@pytest.mark.parametrize("other", [None, "inside"])
def test_a_stream_that_has_begun_is_left_unfinished(get, other):
    response, is_whole = get("/stream", {"max_evaluations": 1}, other)
    assert (response.status_code, response.text, is_whole) == (200, "200", False)


@beside_other_middleware
def test_a_response_that_needs_all_of_its_limit_is_whole(get, other):
    response, is_whole = get("/stream", {"max_evaluations": 2}, other)
    assert (response.status_code, response.text, is_whole) == (200, "200200", True)


def test_an_answer_is_given_though_a_call_on_the_side_was_refused(get, provider):
    response, is_whole = get("/side", {"max_tokens": 1})
    assert (response.text, is_whole, provider.billed_calls) == ("done", True, 0)


def test_the_server_is_called_outside_the_run():
    """uvicorn's next request on a connection inherits the context of these calls."""
    contexts = []

    async def of_the_server(*_):
        contexts.append(contextvars.copy_context())

    async def app(scope, receive, send):
        await receive()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
        await of_the_server()

    def seen():
        return ModelCall().has_payer, ModelCall().labels, Meter.is_active()

    middleware = MeterMiddleware(app, {"max_cost": 1}, labels={"tenant": "a"})
    asyncio.run(middleware({"type": "http"}, of_the_server, of_the_server))
    in_the_app = (True, {"tenant": "a"}, True)
    assert [each.run(seen) for each in contexts] == [(False, {}, False)] * 3 + [in_the_app]


def test_a_policy_function_may_leave_a_request_alone(get):
    async def policy(scope):
        return None if scope["path"] == "/plain" else {"max_tokens": 1}

    assert [get(path, policy)[0].status_code for path in ("/plain", "/stream")] == [200, 429]


def test_errors_keep_their_types(get):
    with pytest.raises(ZeroDivisionError):
        get("/broken", {"max_cost": 1})
    with pytest.raises(ConfigurationError, match="max_cots"):
        MeterMiddleware(print, {"max_cots": 1})
