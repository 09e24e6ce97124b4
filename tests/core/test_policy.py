import json
import math
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gepa_stoppers import (
    CompositeStopper,
    ConfigurationError,
    EvolutionError,
    Policy,
    Stopper,
    StopperProtocol,
    Task,
    build_policy,
    hookimpl,
    load_policy,
    run_sync,
)
from gepa_stoppers.testing import make_state
from gepa_stoppers_limits import TimeoutStopper
from tests.core.helpers import Spy, evolved_sync


def shape(node):
    return {node.mode: [*map(shape, node.children)]} if isinstance(node, Policy) else node.name


class Claiming(Stopper):
    async def claim(self, usage):
        return True


@pytest.mark.parametrize(
    ("policy", "children"),
    [
        (None, []),
        ([], []),
        ("signal", ["signal"]),
        (TimeoutStopper(1), ["TimeoutStopper"]),
        (shape, ["shape"]),
        (["signal", {"timeout": 1, "plateau": True}], ["signal", "timeout", "plateau"]),
        ({"signal": False, "timeout": {"seconds": 1}}, ["timeout"]),
        ({"all": {"timeout": 1, "signal": True}}, [{"all": ["timeout", "signal"]}]),
        (
            {"all": [["signal", shape], "plateau"]},
            [{"all": [{"any": ["signal", "shape"]}, "plateau"]}],
        ),
        (TimeoutStopper(1) & shape, [{"all": ["TimeoutStopper", "shape"]}]),
        (shape | TimeoutStopper(1), ["shape", "TimeoutStopper"]),
    ],
)
def test_each_way_to_write_a_policy(policy, children):
    built = build_policy(policy)
    assert shape(built) == shape(build_policy(built)) == {"any": children}


def test_names_give_fresh_objects():
    first, second = (build_policy("plateau").leaves[0].stopper for _ in range(2))
    assert first is not second


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("2d 250ms", 172800.25)]
)
def test_durations(text, seconds):
    assert build_policy({"timeout": text}).leaves[0].stopper.timeout_seconds == seconds


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"timeuot": 1}, r"stop\.timeuot: .*Did you mean 'timeout'"),
        ("zzzzzz", "Others come with the extras"),
        ("policy.toml", "give load_policy"),
        ({"timeout": {"second": 1}}, "unknown option 'second'. Did you mean 'seconds'"),
        ({"timeout": {"seconds": 1, "timeout_seconds": 2}}, "given twice"),
        ({"timeout": "90"}, "a duration such as"),
        ({"timeout": "-5s"}, "a duration such as"),
        ({"timeout": True}, "timeout_seconds: is required"),
        ({"timeout": None}, "has no value"),
        ({"all": [{"score_threshold": math.nan}]}, r"stop\.all\[0\]\.score_threshold: .*finite"),
        ({"all": [{"signal": True, "timeout": 1}]}, "holds one stopper, not 2"),
        ({"all": [{"signal": False}]}, "false under all"),
        ({"all": {"signal": False, "timeout": 1}}, "false under all"),
        ({"all": []}, "at least one"),
        ({"any": {"signal": False}}, "at least one"),
        ({"all": ["signal", [Claiming()]]}, "cannot stand under all"),
        ([5], r"stop\[0\]: expected a stopper"),
        (TimeoutStopper, "is a class"),
        (lambda: True, "takes one argument"),
        (Spy(needs=["money"]), "needs may hold only"),
        (Spy(grace=-1), "grace"),
        (["signal"] * 1001, "1,000 entries"),
    ],
)
def test_an_error_gives_the_place_and_the_cause(policy, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        build_policy(policy)
    assert isinstance(caught.value, EvolutionError | ValueError)


def test_a_policy_that_holds_itself_is_refused():
    policy = []
    policy.append(policy)
    with pytest.raises(ConfigurationError, match="32 groups deep"):
        build_policy(policy)


def test_options_are_checked_against_a_strangers_signature_and_text_is_not_echoed():
    def budget(limit: int, *, json: bool = False):
        return lambda state: (limit, json)

    plugin = SimpleNamespace(register_stoppers=hookimpl(lambda register: register("own", budget)))
    [leaf] = build_policy({"own": {"limit": 3, "json": True}}, plugins=[plugin]).leaves
    assert leaf.stopper(None) == (3, True)
    for wrong in ({"limit": True}, "redis://:hunter2@host"):
        with pytest.raises(ConfigurationError, match=r"stop\.own: limit") as caught:
            build_policy({"own": wrong}, plugins=[plugin])
        assert "hunter2" not in str(caught.value)


WORDS = st.sampled_from(
    "any all timeout signal file plateau deadline max_cost n seconds path grace window 1h".split()  # noqa: SIM905
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.integers(), inner, max_size=3)
    ),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(VALUES)
def test_anything_is_a_policy_or_a_configuration_error(value):
    try:
        built = build_policy(value)
    except ConfigurationError as error:
        assert str(error).startswith("stop")  # noqa: PT017
    else:
        assert shape(build_policy(built)) == shape(built)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.toml", '[stop]\nfile = "halt"\ntimeout = "1h"\n'),
        ("p.TOML", '\ufefffile = { path = "halt" }\r\ntimeout = 3600\r\n'),
        ("p.json", json.dumps({"stop": [{"file": "halt"}, {"timeout": "1h"}]})),
    ],
)
def test_a_policy_file_has_paths_relative_to_itself(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    file, timeout, other = build_policy([load_policy(tmp_path / name), {"file": "here"}]).leaves
    assert file.stopper.stop_file_path == tmp_path / "halt"
    assert (timeout.stopper.timeout_seconds, str(other.stopper.stop_file_path)) == (3600, "here")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.toml", None, "No such file"),
        ("p.ini", b"", ".toml or .json"),
        ("p.toml", b"timeout = ", "line 1|end of document"),
        ("p.toml", b"timeout = 0", r"p\.toml: stop\.timeout"),
        ("p.toml", "timeout = 1".encode("utf-16"), "UTF-8"),
        ("p.toml", b"#" * (2**20 + 1), "1 MiB"),
        ("p.json", b'{"timeout": 1, "timeout": 2}', "given twice"),
        ("p.json", b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_policy_file_is_refused(name, content, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigurationError, match=message):
        load_policy(tmp_path / name)


@pytest.mark.parametrize(("mode", "expected"), [("any", True), ("all", False)])
def test_a_composite_called_by_hand_asks_every_child(mode, expected):
    async def no(state):
        return False

    children = [Spy(lambda state: expected), Spy(lambda state: not expected)]
    composite = CompositeStopper(children, mode)
    composite.setup()
    assert composite(make_state()) is expected
    composite.cleanup()
    assert [(len(c.states), c.events) for c in children] == [(1, ["setup", "cleanup"])] * 2
    assert run_sync(CompositeStopper([no, lambda state: True], mode)(make_state())) is expected
    assert isinstance(composite, StopperProtocol)


@pytest.mark.parametrize("arguments", [([],), ([5],), (shape,), ([shape], "both")])
def test_a_bad_composite_is_refused(arguments):
    with pytest.raises(ConfigurationError):
        CompositeStopper(*arguments)


def test_a_composite_with_its_own_rule_is_a_leaf():
    class Majority(CompositeStopper):
        def __call__(self, state):
            return 2 * sum(child(state) for child in self.stoppers) > len(self.stoppers)

    assert shape(build_policy(Majority([shape]))) == {"any": ["Majority"]}


def test_the_largest_policy_that_can_be_built_can_be_run():
    deep = {"max_evaluations": 1}
    for _ in range(32):
        deep = {"all": deep}
    for policy in (deep, [lambda state: True for _ in range(1000)]):
        result = evolved_sync(Task({"a": ""}, lambda *_: 0.5, print), stop_callbacks=policy)
        assert result.stopped_by
