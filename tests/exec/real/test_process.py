"""The command as a process: its status, its terminal and its children."""

import fcntl
import os
import pty
import signal
import sys
import termios
import threading

import pytest

from gepa_stoppers import read_run
from tests.meter.provider import Reply

PYTHON = ("--", sys.executable, "-c")
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    if os.fork() != 0:
        os._exit(0)
    os.setsid()  # A daemon, which has left the command's tree and its session.
elif os.fork() == 0:
    os.environ.clear()
    os.execv("/bin/sh", ["sh", "-c", "trap '' TERM; echo $$; exec /bin/sleep 600"])
os.write(1, b"%d\\n" % os.getpid())
time.sleep(600)
"""
# Python's own `input` misses a Ctrl+C that comes between its prompt and its read.
ASK = """
import select
def ask():
    print("> ", end="", flush=True)
    while not select.select([0], [], [], 0.01)[0]:
        pass
    return input()
"""
INTERACTIVE = f"""{ASK}
while True:
    try:
        line = ask()
    except KeyboardInterrupt:
        print("caught")
    else:
        if line == "quit":
            break
        print(line.upper())
"""


def test_the_command_keeps_its_streams_and_its_status(finish):
    done = finish(*PYTHON, "print(input()[::-1]); raise SystemExit(7)", "--stop", input="abc\n")
    assert (done.returncode, done.stdout) == (7, "cba\n")
    assert "exited with status 7" in done.stderr
    assert finish(*PYTHON, "import os; os.kill(os.getpid(), 9)").returncode == 137


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ([], {}, "give a command"),
        (["--", "no-such-program"], {}, "'no-such-program' was not found"),
        (["--stop", "max_cots=1"], {}, "max_cost"),
        (["--stop", "score_threshold=1"], {}, "needs score"),
        (["--prices", "cheap"], {}, "IN,OUT"),
        (["--prices", "m=1,nan"], {}, "a number"),
        (["--label", "team"], {}, "KEY=VALUE"),
        (["--label", "a=1", "--label", "a=2"], {}, "a is given twice"),
        (["--policy", "missing.toml"], {}, "missing.toml"),
        ([*PYTHON, "1"], {"OPENAI_API_BASE": "http://127.0.0.1:1"}, "name different servers"),
        ([*PYTHON, "1"], {"OPENAI_BASE_URL": "localhost"}, "should be an http"),
        ([*PYTHON, "1"], {"OPENAI_BASE_URL": "http://me:pw@1\\"}, "should be an http"),
        ([*PYTHON, "1"], {"OPENAI_BASE_URL": "http://me:pw@a\u2028.test"}, "should be an http"),
        ([*PYTHON, "1"], {"HTTPS_PROXY": "ftp://proxy.test"}, "HTTPS_PROXY should be"),
        (["--host", "http://llm.test"], {}, "--host should be a host that speaks HTTPS"),
        (["--host", "llm.test", "--no-intercept"], {}, "--host has no effect"),
        (["--forget", "1"], {}, "--run-dir"),
        (["--json", "absent/summary.json"], {}, "--json: cannot write"),
    ],
)
def test_bad_input_is_refused_before_it_runs(finish, environment, arguments, variables, cause):
    environment |= variables
    command = [*PYTHON, "print('ran')"] if arguments and "--" not in arguments else []
    done = finish(*arguments, *command)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_it_warns_of_keys_it_does_not_meter_and_of_seeing_no_usage(finish, environment):
    environment["OPENROUTER_API_KEY"] = "sk-or-secret"
    assert "OPENROUTER_API_KEY" not in finish("--", "true").stderr
    stderr = finish("--stop", "max_cost=1", "--no-intercept", "--", "true").stderr
    assert "OPENROUTER_API_KEY" in stderr
    assert "sk-or-secret" not in stderr
    assert "max_cost saw no usage" in stderr


def test_a_policy_file_gives_stoppers_and_observers(finish, tmp_path):
    (tmp_path / "policy.toml").write_text("[stop]\ntimeout = 0.2\n[observe]\nprogress = true")
    done = finish("--policy", "policy.toml", "--", "sleep", 600)
    assert done.returncode == 124
    assert "| timeout 100%" in done.stderr
    (tmp_path / "policy.toml").write_text("max_cost = 1\n[stop]\ntimeout = 1")
    assert "'max_cost'" in finish("--policy", "policy.toml", "--", "true").stderr


@pytest.mark.parametrize(("how", "status"), [("file", 75), ("SIGTERM", 75), ("SIGKILL", -9)])
def test_no_process_is_left_behind(launch, tmp_path, until, is_gone, how, status):
    process = launch("--stop", "file=stop", *PYTHON, STUBBORN)
    family = [int(process.stdout.readline()) for _ in range(3)]
    if how == "file":
        (tmp_path / "stop").touch()
    else:
        process.send_signal(signal.Signals[how])
    assert process.wait() == status
    if how == "SIGKILL":  # The watchdog does it, a moment later.
        until(lambda: all(map(is_gone, family)))
    assert all(map(is_gone, family))


def test_a_stop_gives_calls_their_grace_and_abandons_one_that_hangs(session, provider, until):
    provider.script(Reply(fault="hang"), Reply(gate=(gate := threading.Event())))
    command, replies = session("--stop", "max_cost=1", "--stop", "signal={grace=2}"), []

    def ask():
        try:
            replies.append(command.ask().status_code)
        except Exception:
            replies.append(None)

    for number in (1, 2):
        threading.Thread(target=ask).start()
        until(lambda: provider.billed_calls == number)  # noqa: B023
    command.process.terminate()
    gate.set()
    assert command.wait()[0] == 75
    until(lambda: len(replies) == 2)
    assert replies == [200, None]


class Terminal:
    def __init__(self, launch, *arguments):
        self._ours, theirs = pty.openpty()
        self.process = launch(
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self._seen = b""

    def type(self, text):
        os.write(self._ours, text.encode())

    def expect(self, text):
        while text.encode() not in self._seen:
            self._seen += os.read(self._ours, 1024)
        self._seen = self._seen.partition(text.encode())[2]


def test_an_interactive_command_has_its_terminal_and_may_survive_ctrl_c(launch):
    terminal = Terminal(launch, "--stop", "max_cost=1", *PYTHON, INTERACTIVE)
    terminal.expect("> ")
    terminal.type("hello\n")
    terminal.expect("HELLO")
    terminal.expect("> ")
    terminal.type("\x03")
    terminal.expect("caught")
    terminal.expect("> ")
    terminal.type("quit\n")
    terminal.expect("status 0")
    assert terminal.process.wait() == 0


def test_ctrl_c_that_ends_the_command_interrupts_the_run(launch, tmp_path):
    terminal = Terminal(launch, "--run-dir", "run", *PYTHON, f"{ASK}ask()")
    terminal.expect("> ")
    terminal.type("\x03")
    terminal.expect("Interrupted")
    assert terminal.process.wait() == 75
    assert read_run(tmp_path / "run").result.interrupted


def test_a_base_url_that_only_a_dotenv_file_has_is_refused(finish, environment, tmp_path):
    (tmp_path / ".env").write_text("export OPENAI_BASE_URL = http://localhost:1/v1\n")
    assert finish("--", "true").returncode == 0
    del environment["OPENAI_BASE_URL"]
    assert ".env sets OPENAI_BASE_URL" in finish("--", "true").stderr


@pytest.mark.parametrize("name", ["AZURE_OPENAI_ENDPOINT", "GOOGLE_VERTEX_BASE_URL"])
def test_so_is_that_of_a_provider_with_no_default_url(finish, tmp_path, name):
    (tmp_path / ".env").write_text(f"{name}=http://localhost:1\n")
    done = finish("--", "true")
    assert (done.returncode, f".env sets {name}" in done.stderr) == (2, True)
