"""A run that a release began carries on under that release's split and scorers."""

import json
import shutil
from pathlib import Path

import pytest

from gepa_stoppers_llm import Agent
from tests.cli.conftest import cli  # noqa: F401
from tests.llm import released
from tests.llm.helpers import scripted

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def killed(server, tmp_path, name):
    server.respond = released.respond
    released.write(tmp_path, name, server.base_url)
    shutil.copytree(FIXTURES / name, tmp_path / "run")
    return json.loads((FIXTURES / name / "resumed.json").read_text())


@pytest.mark.parametrize("name", released.RUNS)
def test_it_ends_as_the_release_would_have_ended_it(cli, server, killed):  # noqa: F811
    done = cli("run", "run.toml", "--json")

    assert done.json["original_score"] == killed["original_score"], done.err
    assert (done.json["test"] or {}).get("seed_score") == killed["test_score"]
    assert server.billed_calls == killed["calls"]


@pytest.mark.parametrize("name", ["defaults"])
def test_it_cannot_take_on_an_option_that_would_change_its_scores(cli, server, killed):  # noqa: F811
    done = cli("run", "run.toml", "--set", "task.answer_separator=|")

    assert (done.status, server.billed_calls) == (2, 0)
    assert "begun without answer_separator" in done.err


@pytest.mark.parametrize(
    ("scorer", "output", "expected", "today"),
    [
        ("exact", "Yes.", "yes", 1),
        ("contains", "25", "5", 0),
        ("number", "The answer is 24, from 3 boxes.", "24", 1),
        ("json", '{"tags": ["b", "a"]}', {"tags": ["a", "b"]}, 1),
        ("json", '{"error": "Unreadable."}', {"name": None}, 0),
        ("json", '{"home": "Oslo"}', {"home": {"city": None}}, 0),
        ("exact", "NYC", '["NYC", "New York"]', 1),
    ],
)
@pytest.mark.anyio
async def test_an_agent_goes_back_to_todays_rules_for_a_new_run(scorer, output, expected, today):
    agent, example = Agent(scripted(output), "Help.", scorer=scorer), {"input": "?"}
    scores = []
    for version in (3, 4):
        agent.use_format(version)
        agent.preflight([example := example | {"expected": expected}], ())
        scores.append((await agent.evaluate(agent.components, example)).score)

    assert scores == [1 - today, today]
