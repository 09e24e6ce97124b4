"""A run file with only data, a model, an instruction and a budget, on a model that chats."""

import re

import pytest

from gepa_stoppers import EvolutionConfig, Trial, evolve
from gepa_stoppers_llm import Agent
from tests.cli.conftest import cli  # noqa: F401
from tests.llm.helpers import scripted
from tests.meter.provider import KEY, Reply

LABELS = ["card_arrival", "change_pin", "exchange_rate"]
TRUTH = {f"query {n}": LABELS[0 if n < 30 else 1 if n < 46 else 2] for n in range(50)}
FORMS = ["{0}.", "This is **{0}**, not **{1}**.", "Intent: {0}\n\nIt fits better than {1}."]


def test_the_scores_are_true_and_the_summary_says_where_they_fall_short(cli, server, tmp_path):  # noqa: F811
    """The seed is right but for the rare label, on which it hedges."""
    asked = []

    def respond(request):
        system, query = (request.body["messages"][end]["content"] for end in (0, -1))
        if "<new_text>" in query:
            return Reply("<new_text>Be sure.</new_text>")
        asked.append(query)
        label = TRUTH[query]
        hedges = label == "exchange_rate" and system != "Be sure."
        form = "Either {0} or {1}." if hedges else FORMS[int(query.split()[1]) % len(FORMS)]
        return Reply(form.format(label, LABELS[LABELS.index(label) - 1]))

    server.respond = respond
    rows = (f"{n},{query},{label}\n" for n, (query, label) in enumerate(TRUTH.items()))
    (tmp_path / "data.csv").write_text("id,input,expected\n" + "".join(rows))
    (tmp_path / "run.toml").write_text(
        'trainset = "data.csv"\nstop.max_cost = 1\n'
        '[task]\nuse = "gepa_stoppers_llm:Agent"\ninstruction = "Name the intent."\n'
        f'[task.model]\nname = "openai/gpt-4o-mini"\nbase_url = "{server.base_url}"\n'
        f'api_key = "{KEY}"'
    )

    done = cli("run", "run.toml")

    assert "30 in the trainset, 10 in the valset, 10 in the testset" in done.err
    accuracy = sum(TRUTH[query] != "exchange_rate" for query in asked[:10]) / 10
    assert re.search(rf"Score +{accuracy:.4f} -> 1.0000", done.out)
    assert re.search(r"Stopped .*perfect", done.out)
    assert all(re.search(r"Scorer +choice", it.out) for it in (done, cli("check", "run.toml")))
    assert "2 of the seed's 20 replies and 0 of the best's scored 0" in done.out
    assert "as in 'Either exchange_rate or change_pin.'" in done.out
    assert re.findall(r"(\S+) -> (\S+)  (\w+) \((\d)", done.out) == [
        ("1.00", "1.00", "card_arrival", "6"),
        ("1.00", "1.00", "change_pin", "3"),
        ("0.00", "1.00", "exchange_rate", "1"),
    ]


def examples(answers, question="Question"):
    return [{"input": f"{n}. {question}", "expected": each} for n, each in enumerate(answers)]


@pytest.mark.parametrize(
    ("data", "scorer"),
    [
        (examples(["ham", "spam", "ham", "spam", "eggs"]), "choice"),
        (examples(["B", "Wood"], "Pick.\nA. Wood\nB. Iron"), "choice"),
        (examples([18, "$1,250", "9 * 2\n#### 18"]), "number"),
        (examples([24], "Find a) the sum b) its half.") + examples([1, 7]), "number"),
        (examples([*range(19), "undefined"]), "number"),
        (examples([1, 2, "undefined"]), "exact"),
        (examples([{"a": 1}, '{"a": 2}']), "json"),
        (examples(["Lima", "Quito", "Oslo"]), "exact"),
        (examples(["Lima", "Quito"]) * 3, "exact"),
        (examples(["007", "012"]), "exact"),
    ],
)
def test_the_scorer_fits_the_answers(data, scorer):
    agent = Agent("test", "Help.")
    agent.preflight(data, ())
    assert agent.depends_on["scorer"] == scorer


@pytest.mark.anyio
async def test_the_odd_answer_among_numbers_is_compared_exactly():
    data = examples([*range(19), "x + 1"])
    agent = Agent(scripted("It is 1.", "It is 1.", "x + 1"), "Help.")
    agent.preflight(data, ())
    scored = [await agent.evaluate(agent.components, data[row]) for row in (1, -1, -1)]
    assert [each.score for each in scored] == [1, 0, 1]


def test_eval_keeps_the_scorer_and_pays_again_only_for_what_may_score_anew(cli, server, tmp_path):  # noqa: F811
    def evaluate(*flags):
        before = server.billed_calls
        return cli("eval", "run.toml", "--json", *flags).json["rows"][0]["score"], (
            server.billed_calls - before
        )

    server.script(Reply("Let me think about this one. The answer is 7."))
    (tmp_path / "train.csv").write_text("input,expected\na,1\nb,2\n")
    (tmp_path / "test.csv").write_text("input,expected\nc,7\nd,8\n")
    (tmp_path / "more.csv").write_text("id,input,expected\n1,c,7\n2,d,8\n3,e,none\n4,f,7\n")
    (tmp_path / "run.toml").write_text(
        'trainset = "train.csv"\ntestset = "test.csv"\nrun_dir = "run"\n'
        '[task]\nuse = "gepa_stoppers_llm:Agent"\ninstruction = "Count."\n'
        f'model = {{ name = "openai:local", base_url = "{server.base_url}", api_key = "{KEY}" }}'
    )

    assert evaluate("--set", "task.max_output_tokens=3") == (0, 2)
    assert evaluate() == (0.5, 2)
    assert evaluate("--data", "more.csv") == (0.5, 2)


@pytest.mark.parametrize(
    ("answers", "right", "output", "warning"),
    [
        (["ham", "spam"] * 20, 5, "ham", "scored 0.12, far below the 0.5 that guessing would get"),
        (["ham", "spam"] * 20, 17, "ham", None),
        (["ham", "spam"] * 2, 1, "ham", None),
        ([f"x{n}" for n in range(10)], 1, "?", "scored 0.1 on 10 examples"),
        ([f"x{n}" for n in range(10)], 2, "?", None),
        (["Lima"], 0, "It is Lima.", 'as "contains" allows'),
        (["NYC|New York"], 0, "NYC", "set answer_separator"),
        ([1, 0], 0, "Iron", "set options_key or labels"),
    ],
)
def test_a_baseline_that_suggests_a_wrong_setup_is_told(answers, right, output, warning):
    trials = [Trial(each, n < right, output, "Why.") for n, each in enumerate(examples(answers))]
    told = Agent("test", "Help.").check_baseline(trials)
    assert told is None if warning is None else warning in told


@pytest.mark.anyio
async def test_a_test_example_that_differs_only_where_the_model_cannot_see_is_left_out():
    train = [{"id": 1, "input": "a", "expected": "x"}]
    test = [{"id": 2, "input": text, "expected": "x"} for text in "abc"]
    agent, config = Agent(scripted("x"), "Help."), EvolutionConfig(max_iterations=0)
    assert (await evolve(agent, train, testset=test, config=config)).test.left_out == 1
