"""Policies, in files and in `--stop` flags. They are only built, so no address is contacted."""

import json
from pathlib import Path
from random import Random

from gepa_stoppers import build_policy, load_policy
from gepa_stoppers_cli._input.flags import parse_stops
from gepa_stoppers_cli._input.policy_options import from_policy_file

from .mutating import mutated_bytes, mutated_json, mutated_word

_STOPPERS = {
    "max_cost": {"max_cost": 5, "grace": "1m"},
    "max_tokens": 1000,
    "max_evaluations": 20,
    "timeout": "1h30m",
    "deadline": "2099-01-01T18:00:00+01:00",
    "file": {"path": "stop", "remove_on_stop": True},
    "signal": {"signals": ["SIGTERM", 2]},
    "score_threshold": 0.9,
    "all": [{"plateau": {"window": 3, "min_delta": 0.1}}, {"any": {"regression": 2}}],
    "any": ["stuck", {"has_tool_call": "finish"}, {"step_count_is": 9}],
    "allowed_models": ["gpt-4o*"],
    "call_errors": 5,
}
_METER = {
    "prices": {"input": 1, "output": 4, "mine": {"input": 2, "output": 8, "cache_read": 0.2}},
    "max_output_tokens": 100,
    "lost_calls": "worst_case",
    "hosts": ["*.example.test"],
}
_TEXTS = {
    ".toml": b'[stop]\nmax_cost = 5\ndeadline = 2099-01-01T18:00:00Z\nfile = {path = "stop"}\n'
    b'[[stop.all]]\nplateau = 3\n[[stop.all]]\ntimeout = "90s"\n[observe]\nprogress = true\n',
    ".yaml": b"stop:\n  max_cost: &most 5\n  deadline: 2099-01-01 18:00:00\n  file: {path: stop}\n"
    b"  all:\n    - plateau: *most\n    - timeout: !!str 90s\nobserve: [progress]\n",
    ".json": json.dumps({"stop": _STOPPERS, "observe": {"progress": {"interval": 2}}}).encode(),
}
_FLAGS = ["timeout=1h30m", "max_cost=.5", 'deadline="18:00"', 'file={path = "stop", grace = 2}']


def try_one(rng: Random, folder: Path) -> None:
    if rng.random() < 0.2:
        build_policy(parse_stops([mutated_word(rng, rng.choice(_FLAGS))]))
        return
    if rng.random() < 0.5:
        stop = dict(rng.sample(list(_STOPPERS.items()), 2))
        suffix, content = (
            ".json",
            json.dumps(mutated_json(rng, {"stop": stop, "meter": _METER})).encode(),
        )
    else:
        suffix = rng.choice(list(_TEXTS))
        content = mutated_bytes(rng, _TEXTS[suffix])
    (path := folder / f"policy{suffix}").write_bytes(content)
    if suffix == ".yaml" or rng.random() < 0.5:
        from_policy_file(path, [], [], progress=False)
    else:
        load_policy(path)
