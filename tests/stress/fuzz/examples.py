"""The shapes of examples that an `Agent` reads: dotted paths, options, index labels and chats."""

import json
from pathlib import Path
from random import Random
from typing import Any

from pydantic_ai.models.test import TestModel

from gepa_stoppers import ConfigurationError
from gepa_stoppers_llm import Agent

from .mutating import mutated_json, mutated_text

_CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Capital of France?"}]},
    {"role": "assistant", "content": "Paris"},
]
_SHARE_GPT = [{"from": "human", "value": "2 + 2?"}, {"from": "gpt", "value": "4"}]
_GEMINI = [{"role": "user", "parts": [{"text": "Hi"}]}, {"role": "model", "parts": ["Hello"]}]
_SHAPES: list[tuple[dict[str, Any], dict[str, Any]]] = [
    ({}, {"messages": _CHAT}),
    ({"input_key": "conversations"}, {"conversations": _SHARE_GPT}),
    ({"input_template": "{contents} {{x}}"}, {"contents": _GEMINI}),
    (
        {"input_key": "q.parts.0", "expected_key": "answers.text", "reflection_keys": ["q.id"]},
        {"q": {"parts": ["Who?"], "id": 1}, "answers": [{"text": "Ada"}, {"text": "Lovelace"}]},
    ),
    ({"labels": ["bad", "good"], "expected_key": "label"}, {"input": "Fine.", "label": 1}),
    ({"options_key": "choices"}, {"input": "Which?", "choices": ["x", "y", "z"], "expected": 2}),
    ({"options_key": ["a", "b"]}, {"input": "Which?", "a": "x", "b": "y", "expected": "B"}),
    ({}, {"input": "Which? (a) x (b) y", "expected": "2.0"}),
    ({"answer_separator": "|"}, {"input": "Where?", "expected": "NYC | New York"}),
    ({}, {"input": "Where?", "expected": "['NYC' 'New York']"}),
    ({}, {"input": "Extract.", "expected": {"city": "Paris", "tags": ["a"]}}),
]
"""An agent's options, and an example that suits them."""
_PHRASES = [
    *("A. x\n", "B. y\n", "(a) ", "b) ", "[", "]", "'x' ", '"y", ', "\\", "{", "}", "{input}", "|"),
    *(
        '{"a": ',
        '[{"role": "user", "content": "Hi"}]',
        "q",
        "parts",
        ".",
        "-1",
        "0",
        "7",
        " ",
        "\n",
    ),
]


def try_one(rng: Random, folder: Path) -> None:
    options, example = rng.choice(_SHAPES)
    changed = example
    match rng.choice(["options", "option's text", "example", "example", "cell"]):
        case "options":
            options = {name: mutated_json(rng, value) for name, value in options.items()}
        case "option's text" if options:
            options = options | {rng.choice(list(options)): mutated_text(rng, _PHRASES)}
        case "example":
            changed = mutated_json(rng, example)
        case _:
            changed = example | {rng.choice(list(example)): mutated_text(rng, _PHRASES)}
    examples = [_as_a_row(each) if rng.random() < 0.3 else each for each in (changed, example)]
    scorer = rng.choice([None, None, None, "choice", "number", "json", "contains"])
    agent = Agent(TestModel(), "Answer.", scorer=scorer, **options)
    agent.preflight(examples, ())
    try:
        agent.as_scored(agent.components)
        for each in examples:
            assert agent.input_of(each) == agent.example_fields(each)["input"].strip()
    except ConfigurationError as error:
        raise AssertionError("an example was refused only after the preflight") from error


def _as_a_row(example: Any) -> Any:
    """A table's cell holds a nested value as JSON."""
    if not isinstance(example, dict):
        return example
    return {name: it if isinstance(it, str) else json.dumps(it) for name, it in example.items()}
