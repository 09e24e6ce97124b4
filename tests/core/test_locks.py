"""A run_dir on a volume with no file locks, and one that the reader cannot write."""

import errno
import fcntl
import subprocess
import sys

import pytest

from gepa_stoppers import JournalError, Supervisor, read_run


@pytest.fixture
def no_locks(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr("gepa_stoppers._journal.folder.HEARTBEAT_SECONDS", 0.3)
    monkeypatch.setattr("gepa_stoppers._run.attempt.HEARTBEAT_SECONDS", 0.02)


@pytest.mark.usefixtures("no_locks")
def test_without_locks_a_live_run_is_known_by_its_heartbeat(tmp_path, caplog):
    with Supervisor(run_dir=tmp_path):
        assert read_run(tmp_path).status == "running"
        with pytest.raises(JournalError, match="in use"), Supervisor(run_dir=tmp_path):
            pytest.fail("two runs share a folder")
    assert "no file locks" in caplog.text

    journal = tmp_path / "journal.jsonl"  # Without its last line, it is a killed run's.
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    assert read_run(tmp_path).status == "killed"
    with Supervisor(run_dir=tmp_path) as run:
        assert run.once("key", str, 1) == "1"


def test_a_reader_needs_no_permission_to_write(tmp_path):
    refuses_to_write = """
import os, sys
from gepa_stoppers import read_run
def audit(event, arguments):
    if event == "open" and str(arguments[0]).startswith(sys.argv[1]):
        assert not arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
sys.addaudithook(audit)
print(read_run(sys.argv[1]).status)
"""
    with Supervisor(run_dir=tmp_path):
        command = [sys.executable, "-c", refuses_to_write, tmp_path]
        assert subprocess.check_output(command, text=True) == "running\n"
