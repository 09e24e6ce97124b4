import os

import pytest

from tests.cli.helpers import run_process

PLUGIN = """
import typer
app = typer.Typer()

@app.command()
def greet(name: str):
    "Say hello."
    print("hello", name)
"""


@pytest.fixture
def install(tmp_path):
    def install(name, entry_points):
        (info := tmp_path / "site" / f"{name}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)

    return install


@pytest.fixture(autouse=True)
def _installed(install, tmp_path, monkeypatch):
    points = "greet = greeter:app\nbroken = greeter:missing\nlist = greeter:app\n"
    install("greeter", f"[gepa_stoppers.commands]\n{points}odd = greeter:typer\n")
    (tmp_path / "site/greeter.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path / "site")


def test_a_plugin_adds_a_command_but_replaces_none(cli):
    assert cli("greet", "you").out == "hello you\n"
    assert "Say hello." in cli("--help").out
    _, out, err = cli("list", "max_cost")
    assert "US dollars" in out
    assert "list is built in, so the one from greeter is not used" in err


def test_a_broken_command_hurts_only_itself(cli):
    outcome = cli("broken", "--flag")
    assert outcome.status == 2
    assert "of greeter, is broken: AttributeError" in outcome.err
    assert "from greeter, is not a Typer app" in cli("odd").err
    assert "could not be loaded" in cli("--help").out


def test_a_name_that_two_plugins_claim_is_an_error_until_one_is_disabled(cli, install, monkeypatch):
    install("rival", "[gepa_stoppers.commands]\ngreet = greeter:missing\n")
    status, out, err = cli("greet", "you")
    assert (status, out) == (2, "")
    assert all(word in err for word in ("greeter", "rival", "GEPA_STOPPERS_DISABLE"))
    monkeypatch.setenv("GEPA_STOPPERS_DISABLE", "rival")
    assert cli("greet", "you").out == "hello you\n"
    monkeypatch.setenv("GEPA_STOPPERS_DISABLE", "greet")
    assert "No such command" in cli("greet", "you").err


def test_a_distribution_with_broken_metadata_hurts_no_command(cli, install, project, tmp_path):
    install("other", "[console_scripts]\nno equals sign here\n")
    assert cli("greet", "you").out == "hello you\n"
    assert "Say hello." in cli("--help").out
    # pydantic reads every distribution's entry points too, once in a process.
    site = {"PYTHONPATH": str(tmp_path / "site")}
    outcome = run_process("check", project.file, env=os.environ | site)
    assert (outcome.status, "malformed entry points" in outcome.err) == (0, True)
