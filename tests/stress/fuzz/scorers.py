"""Replies, as the scorers read them, and as an `Agent` does that first takes out the reasoning."""

from pathlib import Path
from random import Random

from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from gepa_stoppers import run_sync
from gepa_stoppers_llm import Agent, named_scorer

from .mutating import mutated_text
from .running import limit_cpu

_ANSWERS = {
    "exact": ["Paris", ["New York", "NYC"], "i++;"],
    "contains": ["Paris", "24", "C++"],
    "number": [24, "-3/4", "It is 3 * 8.\n#### 24"],
    "choice": ["B", "card_arrival", "not spam", "spam", "no"],
    "json": [{"city": "Paris", "tags": ["a", "b"], "size": {"n": 24}}],
}
_QUESTION = "Which of the 3 is a metal?\nA. Wood\nB. Iron\nC. Glass"
_PHRASES = [
    *(
        "The answer is ",
        "Final answer: ",
        "#### ",
        "<answer>",
        "\\boxed{",
        "Label: ",
        "so ",
        " or ",
    ),
    *("At first I thought ", "Wait, no, it's ", "I don't think it is ", "not ", " is wrong", "if "),
    *("B) Iron", "(A)", "**C**", "card_arrival", "spam", "no", "Paris", "C++", "\nQuestion: "),
    *("24", "3 * 8 = 24", "1,200.50", "-$3", "1 1/2", "\\frac{3}{4}", "2e3", "5 x 10^3", "7%", "½"),
    *("twenty-four", "one ", "two hundred and ", "thousand ", " million", "Step 1", "\n1. ", "0"),
    *('{"city": "Paris", "tags": ["b", "a"]}', '{"size": ', '["NYC", ', "'a' ", "}", "]", "```"),
    *("<think>", "</think>", "<reasoning>", "[THINK]", "<new_text>", "check ", "because ", "("),
    *(". ", ", ", "? ", "\n", " ", "_", "`", '"', "~~"),
]


def try_one(rng: Random, folder: Path) -> None:
    name, reply = rng.choice(list(_ANSWERS)), mutated_text(rng, _PHRASES)
    expected = rng.choice(_ANSWERS[name])
    limit_cpu(3)
    if rng.random() < 0.8:
        scored = named_scorer(name, _ANSWERS[name])(reply, expected)
    else:
        model = FunctionModel(lambda *_: ModelResponse([TextPart(f"{reply}.")]))
        agent, example = Agent(model, "", scorer=name), {"input": _QUESTION, "expected": expected}
        scored = run_sync(agent.evaluate(agent.components, example))
    assert 0 <= scored.score <= 1
