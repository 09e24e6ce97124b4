"""A plugin's `before_call` that goes wrong."""

import textwrap

import httpx2
import pytest

from gepa_stoppers import read_run


@pytest.fixture
def before_call(environment, tmp_path):
    """Installs a plugin whose hook has this body."""

    def install(body, keyword="def"):
        (info := tmp_path / "site" / "rules-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rules\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[gepa_stoppers.plugins]\nrules = rules\n")
        head = "import asyncio, pathlib, time\nfrom gepa_stoppers import hookimpl\n@hookimpl\n"
        hook = f"{keyword} before_call(request):\n{textwrap.indent(body, '    ')}\n"
        (info.parent / "rules.py").write_text(head + hook)
        environment["PYTHONPATH"] = str(info.parent)

    return install


def test_one_that_raises_ends_the_run_and_the_command(
    before_call, session, provider, tmp_path, is_gone
):
    before_call("raise OSError('the list of models is down')")
    command = session("--stop", "max_cost=1", "--run-dir", "run")
    with pytest.raises(httpx2.TransportError):
        command.ask()
    status, stderr = command.wait()
    assert (status, provider.requests) == (1, [])
    assert "the list of models is down" in stderr
    assert "Spent" in stderr
    assert is_gone(command.pid)
    result = read_run(tmp_path / "run").result
    assert (result.explanation, result.cost) == ("OSError: the list of models is down", 0)


@pytest.mark.parametrize(
    ("keyword", "hang"), [("def", "time.sleep(600)"), ("async def", "await asyncio.sleep(600)")]
)
def test_one_that_hangs_does_not_hold_up_a_stop(
    before_call, session, provider, is_gone, keyword, hang
):
    before_call(f"pathlib.Path('stop').touch()\n{hang}", keyword)
    command = session("--stop", "max_cost=1", "--stop", "file={path='stop', grace=0}")
    with pytest.raises(httpx2.TransportError):
        command.ask()
    status, stderr = command.wait()
    assert (status, provider.requests) == (75, [])
    assert "Traceback" not in stderr
    assert is_gone(command.pid)
