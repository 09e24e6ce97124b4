"""Data in the shapes of public evaluation files, from a run file, with a model that is right."""

import json

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.meter.provider import KEY, Reply

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Biggest US city?"}]
CHOICES = [{"input": "Which is a fish?\n(A) cod\n(B) cow", "target": "(A)"}]
ORDER = {"input": "Ada wants 2 teas.", "expected": {"name": "Ada", "order": {"tea": 2}}}
SHAPES = {
    "columns.csv": (
        "Subject,Body,Team\nRefund,Charged twice,billing\n",
        'input_template = "{subject}: {Body}"\nexpected_key = "team"',
        {"Refund: Charged twice": "<think>Or support?</think>\n\nBilling"},
    ),
    "chat.jsonl": (
        json.dumps({"input": CHAT, "ideal": ["New York", "NYC"]}),
        'expected_key = "ideal"',
        {"Biggest US city?": "NYC"},
    ),
    "worked.jsonl": (
        json.dumps({"question": "50 boxes of 24?", "answer": "50 * 24 = <<50*24>>1200\n#### 1200"}),
        'input_key = "question"\nexpected_key = "answer"\nscorer = "number"',
        {"50 boxes of 24?": "24 times 50 is **1,200**."},
    ),
    "choices.json": (
        json.dumps({"note": "A header.", "examples": CHOICES}),
        'expected_key = "target"\nscorer = "choice"',
        {CHOICES[0]["input"]: "B is a mammal, so the answer is A."},
    ),
    "orders.jsonl": (
        json.dumps(ORDER),
        'scorer = "json"',
        {ORDER["input"]: 'Here:\n```json\n{"name": "Ada", "order": {"tea": 2}}\n```'},
    ),
    "no-header.csv": (
        "Which is a metal?,Wood,Iron,1\nWhich is a liquid?,Milk,Sand,0\n",
        'options_key = ["a", "b"]',
        {
            "Which is a metal?\n\nA. Wood\nB. Iron": "B) Iron",
            "Which is a liquid?\n\nA. Milk\nB. Sand": "It is milk, not sand.",
        },
    ),
    "own.csv": ("input\nHi\n", 'scorer = "scoring.py:is_polite"', {"Hi": "Hello!"}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_right_answers_score_1(cli, server, tmp_path, name):  # noqa: F811
    data, options, answers = SHAPES[name]
    server.respond = lambda request: Reply(answers[request.body["messages"][-1]["content"]])
    (tmp_path / name).write_text(data)
    (tmp_path / "prompt.md").write_text("Answer.\n")
    (tmp_path / "scoring.py").write_text("def is_polite(output, example): return 'Hello' in output")
    (tmp_path / "run.toml").write_text(
        f'trainset = "{name}"\nevolution.max_iterations = 0\n'
        + 'columns = ["input", "a", "b", "expected"]\n' * (name == "no-header.csv")
        + '[task]\nuse = "gepa_stoppers_llm:Agent"\ninstruction_file = "prompt.md"\n'
        f'model = {{ name = "openai:local", base_url = "{server.base_url}", api_key = "{KEY}" }}\n'
        + options
    )

    done = cli("run", "run.toml", "--json")

    assert json.loads(done.out)["final_score"] == 1, done.err
