import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.exec.real.agents.model import Model
from tests.meter.provider import KEY

_PROGRAMS = {
    "claude": "@anthropic-ai/claude-code-*/claude",
    "codex": ".bin/codex",
    "gemini": ".bin/gemini",
}
# These switch off telemetry, update checks and questions. The rest is as the agents come.
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "METADATA_SERVER_DETECTION": "none",
}
_CODEX = """
check_for_update_on_startup = false
sandbox_mode = "danger-full-access"  # Its sandbox cannot be relied on inside a container.
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
"""
_GEMINI = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


@pytest.fixture
def model(internet):
    internet.provider.respond = model = Model()
    return model


@pytest.fixture
def home(environment):
    return Path(environment["HOME"])


@pytest.fixture(autouse=True)
def _agents(environment, online, home, tmp_path):
    """Puts the session's own copies first on the PATH, each with its key and a home of its own."""
    for folder in ("bin", ".codex", ".gemini"):
        (home / folder).mkdir()
    for name, pattern in _PROGRAMS.items():
        (home / "bin" / name).symlink_to(min(Path(os.environ["NODE_PATH"]).glob(pattern)))
    (home / ".codex/config.toml").write_text(_CODEX)
    (home / ".gemini/settings.json").write_text(json.dumps(_GEMINI))
    environment["PATH"] = os.pathsep.join([str(home / "bin"), environment["PATH"]])
    environment |= dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"), KEY)
    environment |= _VARIABLES
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True, env=environment)


@pytest.fixture
def files(tmp_path):
    """Their names. Each has 8 kB, and says which it is."""
    names = [f"{number}.txt" for number in range(200)]
    for name in names:
        lines = (f"This is line {line} of {name}, ".ljust(79, ".") for line in range(100))
        (tmp_path / name).write_text("\n".join(lines))
    return names
