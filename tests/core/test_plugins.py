import inspect
import sys
import textwrap
from types import SimpleNamespace

import pytest

from gepa_stoppers import (
    ConfigurationError,
    Duration,
    Supervisor,
    build_observers,
    build_policy,
    hookimpl,
    list_plugins,
    run_sync,
    validated,
)
from tests.core.helpers import Ladder, evolved, evolved_sync, names

STOPPER = "def after(n: int): return lambda state: state.iteration >= n"
RULE = """
    from gepa_stoppers import hookimpl
    events = []

    @hookimpl
    async def should_stop(state):
        return state.iteration >= 2

    @hookimpl
    def on_run_start(run):
        events.append(run.kind)

    @hookimpl
    def register_stoppers(register):
        register("never", lambda: lambda state: False)

    @hookimpl
    def register_observers(register):
        register("noting", lambda word="seen": lambda record, candidate_id: events.append(word))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a one-module distribution on the path."""
    modules = []

    def install(module, source, **entry_points):
        site = tmp_path / module
        (info := site / f"{module}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: acme-{module}\nVersion: 1\n")
        groups = (f"[gepa_stoppers.{group}]\n{line}\n" for group, line in entry_points.items())
        (info / "entry_points.txt").write_text("".join(groups))
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_a_stopper_is_imported_only_when_it_is_named(install):
    install("lazy", STOPPER, stoppers="after = lazy:after")
    [plugin] = [plugin for plugin in list_plugins() if plugin.name == "after"]
    evolved_sync(stop_callbacks={"max_evaluations": 1})
    assert (plugin.distribution, "lazy" in sys.modules) == ("acme-lazy", False)
    result = evolved_sync(stop_callbacks={"after": 3})
    assert (names(result), result.total_iterations) == (["after"], 3)
    assert [(o.name, o.type, o.required) for o in plugin.options()] == [("n", "int", True)]


@pytest.mark.parametrize("source", ["import nowhere", "raise SystemExit", "def after(n): 1 / 0"])
def test_a_broken_stopper_hurts_only_runs_that_name_it(install, source):
    install("broken", source, stoppers="after = broken:after")
    assert names(evolved_sync(stop_callbacks={"max_evaluations": 1})) == ["max_evaluations"]
    with pytest.raises(ConfigurationError, match="from acme-broken is broken"):
        build_policy({"after": 1})


def test_unreadable_metadata_does_not_hide_other_plugins(install, caplog):
    install("garbled", "", stoppers="no equals sign")
    assert build_policy("signal").leaves
    assert "unreadable metadata" in caplog.text


def test_a_name_claimed_twice_is_an_error_when_it_is_used(install, monkeypatch):
    install("one", STOPPER, stoppers="after = one:after")
    install("two", STOPPER, stoppers="after = two:after")
    assert build_policy("signal").leaves
    with pytest.raises(ConfigurationError, match="acme-two and acme-one"):
        build_policy({"after": 1})
    monkeypatch.setenv("GEPA_STOPPERS_DISABLE", "other, Acme_Two")
    assert build_policy({"after": 1}).leaves[0].stopper.__module__ == "one"


@pytest.mark.anyio
async def test_an_always_on_plugin_governs_outermost_runs_only(install):
    class Nesting(Ladder):
        async def score(self, text, example):
            async with Supervisor("never") as inner:
                assert not any([await inner.record() for _ in range(3)])
            return await super().score(text, example)

    install("house", RULE, plugins="house_rules = house")
    result = await evolved(Nesting(), observers={"noting": "step"})
    assert (names(result), result.total_iterations) == (["house_rules"], 2)
    assert sys.modules["house"].events == ["evolution", "step", "step"]


def test_the_plugins_setting_adds_a_module_for_one_run(install):
    install("local", RULE)
    assert names(evolved_sync(plugins=["local"], stop_callbacks="never")) == ["local"]
    with pytest.raises(ConfigurationError, match="no stopper named 'never'"):
        build_policy("never")


def test_one_house_rule_saying_no_does_not_hide_anothers_yes(install):
    install("house", RULE, plugins="strict = house")
    lenient = "from gepa_stoppers import hookimpl\n@hookimpl\ndef should_stop(): return False"
    install("lax", lenient, plugins="lenient = lax")
    assert names(evolved_sync()) == ["strict"]


@pytest.mark.parametrize(
    "source",
    [
        "import nowhere",
        "def should_stop(state): return True",
        "from gepa_stoppers import hookimpl\n@hookimpl\ndef should_stpo(state): ...",
        "from gepa_stoppers import hookimpl\n@hookimpl\ndef should_stop(run): ...",
    ],
)
def test_a_broken_always_on_plugin_is_an_error_until_switched_off(install, source, monkeypatch):
    install("house", source, plugins="rules = house")
    with pytest.raises(ConfigurationError, match=r"(?s)acme-house.*GEPA_STOPPERS_DISABLE=rules"):
        evolved_sync()
    monkeypatch.setenv("GEPA_STOPPERS_DISABLE", "rules")
    assert evolved_sync(max_iterations=1).total_iterations == 1


def test_a_validated_async_function_is_still_async():
    @validated
    async def wait(seconds: Duration):
        return seconds

    assert inspect.iscoroutinefunction(wait)
    assert run_sync(wait("1m")) == 60


def test_a_name_of_the_other_kind_is_told_where_it_belongs():
    plugin = SimpleNamespace(register_observers=hookimpl(lambda register: register("diary", print)))
    with pytest.raises(ConfigurationError, match="It is an observer, and belongs under observe"):
        build_policy("diary", plugins=[plugin])
    with pytest.raises(ConfigurationError, match="It is a stopper, and belongs under stop"):
        build_observers("timeout")
