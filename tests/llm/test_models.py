import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from gepa_stoppers import ConfigurationError, run_sync
from gepa_stoppers_llm import Model, ModelError, generate_text, openai
from tests.meter.provider import KEY, Reply


def ask(model):
    return run_sync(generate_text(model, "Hi.")).text


def test_naming_a_model_imports_no_client():
    code = """if True:
        import sys, gepa_stoppers_llm as llm
        llm.Agent(llm.openai("gpt-4o-mini"), "Answer.")
        assert not {"pydantic_ai", "genai_prices", "openai"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_name_or_a_mapping_will_do(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert ask({"name": "openai:gpt-4o-mini", "base_url": server.base_url}) == "Hello there."
    monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
    assert ask("openai-chat:gpt-4o-mini") == "Hello there."


def test_a_pydantic_ai_model_neither_retries_unseen_nor_shows_its_key(server):
    server.script(Reply(error=f"Down for {KEY}", status=500))
    own = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(server.base_url, KEY))

    with pytest.raises(ModelError, match=r"Down for \[hidden\]"):
        ask(Model(own, retries=0))

    assert len(server.bodies) == 1


def test_one_model_serves_many_event_loops_threads_and_processes(server):
    model = server.model()

    with ThreadPoolExecutor(2) as pool:
        texts = [ask(model), *pool.map(ask, [model] * 4), ask(pickle.loads(pickle.dumps(model)))]

    assert texts == ["Hello there."] * 6


def test_a_model_does_not_show_its_key():
    model = openai("gpt-4o-mini", api_key=KEY)

    assert KEY not in f"{model!r} {vars(model)}"


def test_a_missing_sdk_names_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.providers.openai", None)

    with pytest.raises(ConfigurationError, match=r"the openai extra: .* install .*\[openai\]"):
        ask(server.model())


def test_a_missing_key_names_its_variable(server):
    with pytest.raises(ConfigurationError, match="ANTHROPIC_API_KEY"):
        ask(Model("anthropic:claude-sonnet-4-6", base_url=server.url))


@pytest.mark.parametrize(
    ("model", "message"),
    [("no-provider", '"provider:model"'), ("nobody:x", "Unknown model"), (3, "not int")],
)
def test_bad_models(model, message):
    with pytest.raises(ConfigurationError, match=message):
        ask(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prices": {"input": 1}}, "both input and output"),
        ({"prices": {"input": -1, "output": 1}}, "prices.input"),
        ({"prices": {"input": 1, "output": float("nan")}}, "prices.output"),
        ({"prices": {"input": 1, "output": 1, "cached": 1}}, "cache_read"),
        ({"base_url": "127.0.0.1:8080"}, "base_url should start with http:// or https://"),
        ({"retries": -1}, "retries"),
        ({"apikey": KEY}, "Did you mean 'api_key'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigurationError, match=message):
        openai("gpt-4o-mini", **options)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("openai/gpt-4.1", "openai-chat:gpt-4.1"),
        ("gemini/gemini-2.5-flash", "google:gemini-2.5-flash"),
        ("ollama_chat/llama3:8b", "ollama:llama3:8b"),
        ("openrouter/openai/gpt-4.1", "openrouter:openai/gpt-4.1"),
        ("openrouter:openai/gpt-4.1", "openrouter:openai/gpt-4.1"),
        ("gateway/openai:gpt-4.1", "gateway/openai:gpt-4.1"),
    ],
)
def test_litellms_names_are_understood(given, name):
    assert Model(given).name == name
