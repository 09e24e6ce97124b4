"""Every check of the project. `nox` runs the quick tests, and `nox -l` lists the rest."""

import hashlib
import os
from pathlib import Path

import nox

nox.needs_version = ">=2025.10.14"
nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["tests"]
# uv installs no bytecode, so with this set every Python that a test starts compiles its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

PLUGINS = sorted(file.parent.name for file in Path("plugins").glob("*/pyproject.toml"))
BUILT_IN = ["limits", "scores", "system"]
CORE_TESTS = [f"tests/{name}" for name in ("core", *BUILT_IN)]
AGENT_TESTS = "tests/exec/real/agents"
STANDARD = [*BUILT_IN, "budgets", "calls", "cli", "exec", "meter"]
"""What the root distribution installs. A session that needs the llm plugin adds it."""
FRAMEWORKS_PYTHON = "3.12"
"""gepa-adk and ai-query run on nothing older."""
CONDA_FORGE = ["--override-channels", "--channel=conda-forge"]
# .ci/run runs these two kinds of session side by side.
WAITING = ["waiting"]
"""It runs one test at a time, and leaves a core idle."""
UNHURRIED = ["unhurried"]
"""Nothing in it races a clock, so it can make do with the time that others leave."""


@nox.session
def tests(session: nox.Session) -> None:
    """The quick tests, which need no server. Arguments go to pytest."""
    _install(session, *PLUGINS, _with_extras("cli"), _with_extras("llm"), group="quick")
    workers = (os.cpu_count() or 1) + 1  # Many tests spend their time waiting.
    _pytest(session, f"--numprocesses={workers}", "--dist=worksteal")


@nox.session(tags=UNHURRIED)
def lint(session: nox.Session) -> None:
    """ruff's rules and formatting, on everything."""
    session.install("--group", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session(python=FRAMEWORKS_PYTHON, tags=UNHURRIED)
def typing(session: nox.Session) -> None:
    """Strict mypy on the source, against the real frameworks."""
    _install(session, *PLUGINS, *map(_with_extras, ("bridges", "cli", "llm")), group="typing")
    session.run("mypy", "core/src", *(f"plugins/{name}/src" for name in PLUGINS))


@nox.session(tags=UNHURRIED)
def imports(session: nox.Session) -> None:
    """The import contracts in pyproject.toml."""
    _install(session, *PLUGINS, group="imports")
    session.run("lint-imports", "--no-cache", "--no-logo")


@nox.session(python=["3.13"])
def pythons(session: nox.Session) -> None:
    """Core and the built-in stoppers, on a Python between those of `lowest` and `newest`."""
    _install(session, *BUILT_IN)
    _pytest(session, "--numprocesses=auto", *CORE_TESTS)


@nox.session(venv_backend="micromamba", python="3.14", venv_params=CONDA_FORGE)
def newest(session: nox.Session) -> None:
    """Core and the built-in stoppers, on the newest Python. Needs micromamba."""
    _install(session, *BUILT_IN)
    _pytest(session, "--numprocesses=auto", *CORE_TESTS)


@nox.session(python="3.11")
def lowest(session: nox.Session) -> None:
    """Core and the built-in stoppers, with the oldest dependencies that they allow."""
    session.install("--resolution=lowest-direct", *_editable(*BUILT_IN))
    session.install("--group", "test")
    _pytest(session, "--numprocesses=auto", *CORE_TESTS)


@nox.session(tags=UNHURRIED)
def install(session: nox.Session) -> None:
    """Install with pip and uv, in clean environments, and use what was installed."""
    _install(session, *STANDARD)
    session.install("uv")
    _pytest(session, "--numprocesses=auto", "--timeout=1500", "tests/packaging/real")


@nox.session
def kills(session: nox.Session) -> None:
    """Kill runs at random points, and resume them."""
    _install(session, *STANDARD, "llm[openai]")
    files = ["tests/core/real/test_kills.py", "tests/core/real/test_killed_loops.py"]
    _pytest(session, "--numprocesses=auto", *files)


@nox.session
def proxy(session: nox.Session) -> None:
    """`exec` around real processes, and under a terminal."""
    _install(session, *STANDARD)
    session.install("google-genai", "openai", "pip", "requests", "trustme")
    _run_offline(
        session, "pytest", "--numprocesses=auto", "tests/exec/real", f"--ignore={AGENT_TESTS}"
    )


@nox.session
def agents(session: nox.Session) -> None:
    """Claude Code, Codex and Gemini CLI under `exec`. Needs micromamba."""
    _install(session, *STANDARD)
    session.install("trustme")
    programs = ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.4"]
    _install_from_npm(session, *programs, "@google/gemini-cli@0.72.0")
    _run_offline(session, "pytest", "--numprocesses=auto", "--dist=worksteal", AGENT_TESTS)


@nox.session(tags=WAITING)
def dask(session: nox.Session) -> None:
    """Evaluate on a Dask cluster."""
    _install(session, *BUILT_IN)
    session.install("dask[distributed]")
    _pytest(session, "tests/core/real/test_dask.py")


@nox.session(tags=WAITING)
def browser(session: nox.Session) -> None:
    """The report in a browser, and the command as a process. Needs chromium on PATH."""
    _install(session, *STANDARD, "llm[openai]")
    session.install("playwright")
    _pytest(session, "tests/cli/real")


@nox.session
def model(session: nox.Session) -> None:
    """The llm plugin and exec against a small model on llama.cpp's server. Needs micromamba."""
    _install(session, *STANDARD, "llm[openai]")
    session.install("gguf", "huggingface-hub")
    _install_programs(session, "llama.cpp=*=cpu*")
    _pytest(session, "tests/llm/real")


@nox.session(tags=WAITING)
def kubernetes(session: nox.Session) -> None:
    """The k8s plugin against a real API server. Needs micromamba, openssl and python3.13."""
    _install(session, *STANDARD, "k8s", "redis")
    session.install("uv")
    cluster = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd=3.4"]
    _install_programs(session, *cluster, "redis-server")
    _pytest(session, "tests/k8s/real")


@nox.session(tags=WAITING)
def redis(session: nox.Session) -> None:
    """The rules of budgets on each store, and the redis plugin's own tests. Needs micromamba."""
    _install(session, *STANDARD, "redis", "telemetry", "llm[openai]")
    session.install("fastapi", "uvicorn")
    _install_programs(session, "redis-server", "libfaketime")
    session.env["TEST_STORES"] = "sqlite redis"
    _pytest(session, "tests/budgets")
    _pytest(session, "tests/budgets/real", "tests/redis/real")


@nox.session(python=FRAMEWORKS_PYTHON, tags=WAITING)
def frameworks(session: nox.Session) -> None:
    """Each bridge inside its framework."""
    _install(session, *STANDARD, "llm", _with_extras("bridges"), group="hosts")
    _run_offline(session, "pytest", "tests/bridges/real")


@nox.session(python=FRAMEWORKS_PYTHON)
def clients(session: nox.Session) -> None:
    """Unchanged programs on each model client, under the meter. Needs micromamba."""
    _install(session, *STANDARD, "llm", group="clients")
    _install_from_npm(session, "openai@6", "@anthropic-ai/sdk", "@google/genai")
    _run_offline(session, "pytest", "--numprocesses=auto", "--dist=worksteal", "tests/meter/real")


@nox.session(python=FRAMEWORKS_PYTHON)
def bench(session: nox.Session) -> None:
    """Measure beside the peers. `nox -s bench -- --help` lists the rows."""
    _install(session, *STANDARD, "llm", group="bench")
    # LiteLLM's proxy pins many libraries, so it gets an environment of its own.
    tools = {"UV_TOOL_DIR": str(session.cache_dir / "tools"), "UV_TOOL_BIN_DIR": session.bin}
    litellm = ["--force", f"--python={FRAMEWORKS_PYTHON}", "litellm[proxy]"]
    session.run_install("uv", "tool", "install", *litellm, env=tools, external=True)
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def stress(session: nox.Session) -> None:
    """Kill runs, or fuzz the parsers, at length. Give `-- kills` or `-- fuzz`."""
    _install(session, *STANDARD, "llm[openai]")
    session.install("pillow", "trustme")
    _run_offline(session, "python", "-m", "tests.stress")


def _install(session: nox.Session, *plugins: str, group: str = "test") -> None:
    session.install(*_editable(*plugins), "--group", group)


def _editable(*plugins: str) -> list[str]:
    return ["--editable=core", *(f"--editable=plugins/{name}" for name in plugins)]


def _with_extras(plugin: str) -> str:
    project = nox.project.load_toml(f"plugins/{plugin}/pyproject.toml")["project"]
    return f"{plugin}[{','.join(project['optional-dependencies'])}]"


def _install_programs(session: nox.Session, *packages: str) -> None:
    """Put conda-forge packages on the session's PATH. Later runs reuse the folder."""
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    prefix = session.cache_dir.resolve() / f"{session.name}-{digest}"
    if not (complete := prefix / ".complete").exists():
        create = ["create", "--yes", "--quiet", *CONDA_FORGE]
        session.run("micromamba", *create, "--prefix", prefix, *packages, external=True)
        complete.touch()
    session.env["PATH"] = os.pathsep.join([str(prefix / "bin"), os.environ["PATH"]])


def _install_from_npm(session: nox.Session, *packages: str) -> None:
    """Put Node on the session's PATH, and the packages on its NODE_PATH."""
    _install_programs(session, "nodejs=24")
    prefix = session.cache_dir.resolve() / f"{session.name}-npm"
    quietly = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    session.run("npm", "install", *quietly, "--prefix", prefix, *packages, external=True)
    session.env["NODE_PATH"] = str(prefix / "node_modules")


def _pytest(session: nox.Session, *arguments: str) -> None:
    session.run("pytest", *arguments, *session.posargs)


def _run_offline(session: nox.Session, program: str, *arguments: str) -> None:
    """In a network namespace that has only loopback, for tests that name real hosts."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    path = Path(session.bin, program)
    session.run(*isolated, "sh", path, *arguments, *session.posargs, external=True)
