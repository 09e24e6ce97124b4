"""The part of `demo` that shows `exec`, for a user who has keys, proxies and a house file."""

import os
import re
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from gepa_stoppers import read_run
from tests.cli.helpers import run_process


@pytest.fixture
def users_server(tmp_path, monkeypatch, house):
    """Where all of the user's own settings lead. A connection to it waits to be accepted."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-the-users-own-made-up-key")
        monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "job.md"))
        (tmp_path / ".env").write_text(f"ANTHROPIC_BASE_URL={url}\n")
        house("[meter.prices]\nstand-in = { input = 1000, output = 1000 }")
        server.setblocking(False)
        yield server


def outcomes(run_dir):
    return Counter(call.outcome for call in read_run(run_dir).calls)


def test_a_program_is_stopped_by_its_budget_and_resumed_for_free(tmp_path, users_server):
    status, out, err = run_process("demo", "a demo", cwd=tmp_path)

    assert status == 0, err
    folder = tmp_path / "a demo/exec"
    stopped, resumed = read_run(folder / "run").attempt_results
    assert [cause.name for cause in stopped.stopped_by] == ["max_cost"]
    assert 0.04 < stopped.cost <= 0.05 < resumed.cost <= 0.10
    assert (outcomes(folder / "run")["answered"], outcomes(folder / "run")["reused"]) == (5, 3)
    reached = re.findall(r"reached the stand-in: (\d+)\. Exit status: (\d+)", out)
    assert reached == [("3", "124"), ("2", "0")]
    assert (out.count("Monday: "), out.count("Friday: ")) == (2, 1)
    assert "3 answers from earlier, free" in err

    # The last command that it showed works as typed, and now pays for nothing.
    typed = re.findall(r"^\$ (.+)", out, re.MULTILINE)[-1]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    again = subprocess.check_output(typed, shell=True, cwd=folder, env=env, text=True, timeout=60)
    assert "Friday: " in again
    assert "reached the stand-in: 0." in again

    second_demo = run_process("demo", "a demo", cwd=tmp_path)
    assert (second_demo.status, len(read_run(folder / "run").attempts)) == (0, 3)
    assert "This part has run before." in second_demo.out

    assert not (tmp_path / "job.md").exists()
    with pytest.raises(BlockingIOError):
        users_server.accept()


def test_if_exec_fails_the_demo_says_so_and_goes_on(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/aiohttp.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    status, _, err = run_process("demo", "demo", cwd=tmp_path)

    assert (status, read_run(tmp_path / "demo/run").status) == (1, "finished")
    assert "a broken install" in err
    assert "should have exited with status 124" in err
