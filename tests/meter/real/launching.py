"""Starts the programs, with every provider's address set to the loopback one."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
LIMITED = 124
_INTERPRETERS = {".py": sys.executable, ".cjs": "node", ".sh": "sh"}
_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")


def environment(provider):
    """Without the developer's own keys and addresses."""
    kept = {name: text for name, text in os.environ.items() if not name.startswith(_PROVIDERS)}
    offline = {"LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    # A client that ignores its base URL must fail here, and not go to the real provider.
    dead_end = {"https_proxy": provider.url, "no_proxy": "127.0.0.1"}
    dead_end |= {name.upper(): text for name, text in dead_end.items()}
    return kept | offline | dead_end | provider.environment()


def under_exec(program, dollars):
    """The command line, which keeps its run in the folder `run`."""
    name, *arguments = program.split()
    command = [_INTERPRETERS[Path(name).suffix], PROGRAMS / name, *arguments]
    options = ["--stop", f"max_cost={dollars:.9f}", "--run-dir", "run"]
    return ["gepa-stoppers", "exec", *options, "--", *command]


def under_meter(program, dollars):
    name, *arguments = program.split()
    driver = Path(__file__).with_name("under_meter.py")
    return [sys.executable, driver, f"{dollars:.9f}", PROGRAMS / name, *arguments]


@contextmanager
def started(command, provider, folder):
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment(provider) | {"DSPY_CACHEDIR": str(folder / "dspy")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(command, provider, folder):
    with started(command, provider, folder) as process:
        output = process.communicate()
    print(output[1])  # Shown if the test fails.
    return subprocess.CompletedProcess(command, process.returncode, *output)
