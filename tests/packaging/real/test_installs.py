"""Every way in that the docs name ends with a working command."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.guides import follow
from tests.meter.provider import Provider, Reply
from tests.packaging.real.environments import Environment, run
from tests.packaging.workspace import MEMBERS, STANDARD, readme_command

each_installer = pytest.mark.parametrize("installer", ["pip", "uv"])


def assert_the_demo_learns(*command, cwd):
    run(*command, "demo", cwd=cwd)
    assert_the_demo_learned(*command, cwd=cwd)


def assert_the_demo_learned(*command, cwd):
    [journal] = cwd.glob("*/*/journal.jsonl")
    run_file = journal.parent.parent / "run.toml"
    result = json.loads(run(*command, "run", run_file, "--json", cwd=cwd))
    assert result["final_score"] > result["original_score"]


def test_the_readmes_demo_command_works_in_a_clone_and_leaves_it_clean(clone):
    run("sh", "-c", readme_command(" demo"), cwd=clone)
    assert_the_demo_learned(clone / ".venv/bin/gepa-stoppers", cwd=clone)
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    assert_the_hint_brings_redis(clone / ".venv/bin/gepa-stoppers", clone.parent)


def test_limiting_a_script_needs_no_pydantic_ai(clone, tmp_path, monkeypatch):
    guide = "docs/guides/limit-a-script.md"
    [words] = re.findall(r"^\$ pip install (.+)", (clone / guide).read_text("utf-8"), re.MULTILINE)
    environment = Environment(tmp_path, "pip")
    environment.install(clone)
    assert environment.members() == STANDARD
    assert not [name for name in environment.distributions() if "pydantic-ai" in name]
    assert_the_demo_learns(environment.bin / "gepa-stoppers", cwd=tmp_path)

    environment.install(*words.removeprefix(". ").split())
    (folder := tmp_path / "empty").mkdir()
    with Provider() as provider, monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(environment.bin / "python"))
        provider.script(Reply("word " * 25))
        limited, *rest = follow(guide, folder, provider.environment())
    assert (limited, set(rest), provider.billed_calls) == (124, {0}, 4 + 2 + 6)


def test_uv_run_works_in_a_clone(clone):
    assert_the_demo_learns("uv", "run", "--python", sys.executable, "gepa-stoppers", cwd=clone)


@each_installer
def test_the_demo_runs_after_an_install_from_a_git_url(repository, tmp_path, installer):
    environment = Environment(tmp_path, installer)
    environment.install(f"git+{repository.as_uri()}")
    assert environment.members() == STANDARD
    assert_the_demo_learns(environment.bin / "gepa-stoppers", cwd=tmp_path)
    if installer == "uv":
        assert_the_hint_brings_redis(environment.bin / "gepa-stoppers", tmp_path)


@each_installer
def test_the_demo_runs_after_an_install_from_built_wheels(wheels, tmp_path, installer):
    environment = Environment(tmp_path, installer)
    environment.install(*wheels.arguments("gepa-stoppers"))
    assert environment.members() == STANDARD
    assert_the_demo_learns(environment.bin / "gepa-stoppers", cwd=tmp_path)


def assert_the_hint_brings_redis(program, cwd, **variables):
    show = [program, "budget", "show", "--url", f"unix://{cwd}/none.sock"]
    refused = subprocess.run(show, capture_output=True, text=True, check=False)
    [command] = re.findall(r"needs the redis extra: (.+')", refused.stderr)
    run(*shlex.split(command), cwd=cwd, **variables)
    assert "redis_flag" in run(program, "list", cwd=cwd)


def test_uv_tool_install_gives_the_command_and_a_hint_keeps_its_extras(repository, tmp_path):
    folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    source = f"gepa-stoppers[k8s] @ git+{repository.as_uri()}"
    run("uv", "tool", "install", "--python", sys.executable, source, cwd=tmp_path, **folders)
    assert_the_demo_learns(program := tmp_path / "bin/gepa-stoppers", cwd=tmp_path)
    assert_the_hint_brings_redis(program, tmp_path, **folders)
    assert "k8s_job" in run(program, "list", cwd=tmp_path)


@each_installer
def test_extras_install_from_a_clone(clone, tmp_path, installer):
    environment = Environment(tmp_path, installer)
    environment.install(f"{clone}[openai,{','.join(MEMBERS.keys() - STANDARD)}]")
    assert environment.members() == set(MEMBERS)
    assert {"openai", "pydantic-ai-slim"} <= environment.distributions()


@each_installer
def test_one_plugin_installs_from_a_git_url_beside_core(repository, tmp_path, installer):
    environment = Environment(tmp_path, installer)
    url = f"git+{repository.as_uri()}#subdirectory="
    environment.install(f"{url}core", f"{url}plugins/limits")
    assert environment.members() == {"core", "limits"}
