"""The latency that exec adds to a call, beside that of LiteLLM's proxy."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
import trustme

from gepa_stoppers import read_run

from ..engines import OURS
from ..provider import serving
from ..table import Row, duration

_MODEL = "gpt-4.1"
_CALLS_IN_A_TURN = 5
_SIZES = {"small": (0, 0.25), "400 kB": (200, 0.35)}
"""Each call's tool steps, of 2 kB each, and the aim."""


def latency(options: Namespace) -> Iterator[Row]:
    turns = 3 if options.quick else 40
    with tempfile.TemporaryDirectory() as name:
        folder, authority = Path(name), trustme.CA()
        authority.cert_pem.write_to_path(folder / "roots.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            folder / "server.pem"
        )
        with serving(certificate=folder / "server.pem") as provider:
            environment = {"PATH": os.environ["PATH"], "HOME": name} | provider.environment()
            environment["SSL_CERT_FILE"] = str(folder / "roots.pem")
            url, key = environment["OPENAI_BASE_URL"], environment["OPENAI_API_KEY"]
            with _litellm(folder, environment) as litellm:
                exec_ = [str(Path(sys.executable).with_name("gepa-stoppers")), "exec"]
                flags = ["--stop", "max_cost=1e6", "--run-dir", str(folder / "run"), "--"]
                caller = [sys.executable, "-m", __name__, url, key, litellm, str(turns)]
                done = subprocess.run(
                    [*exec_, *flags, *caller], env=environment, capture_output=True, check=True
                )
        paid = sum(call.outcome == "answered" for call in read_run(folder / "run").calls)
        assert paid == 2 * len(_SIZES) * (turns + 1) * _CALLS_IN_A_TURN, "exec missed some calls"
    for size, seconds in json.loads(done.stdout).items():
        added = {way: each - seconds["direct"] for way, each in seconds.items()}
        for way in ("by base URL", "through the HTTPS proxy"):
            share, most = added[way] / added["LiteLLM"], _SIZES[size][1]
            yield Row(
                f"Latency that exec with a journal adds to a {size} call, {way}",
                {OURS: duration(added[way])},
                f"{share:.0%} of LiteLLM's {duration(added['LiteLLM'])}",
                f"at most {most:.0%}",
                share <= most,
            )


@contextmanager
def _litellm(folder: Path, environment: dict[str, str]) -> Iterator[str]:
    """With no database, so it keeps no budget and no log: it does less than exec does."""
    address = {"api_base": environment["OPENAI_BASE_URL"], "api_key": environment["OPENAI_API_KEY"]}
    model = {"model_name": _MODEL, "litellm_params": {"model": f"openai/{_MODEL}", **address}}
    settings = {"master_key": f"sk-{environment['OPENAI_API_KEY']}"}
    (config := folder / "litellm.yaml").write_text(
        json.dumps({"model_list": [model], "general_settings": settings})
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["litellm", "--config", str(config), "--host", "127.0.0.1", "--port", str(port)]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    with (
        (folder / "litellm.log").open("w") as log,
        subprocess.Popen(command, env=environment | offline, stdout=log, stderr=log) as process,
    ):
        try:
            while not _is_listening(port):
                assert process.poll() is None, (folder / "litellm.log").read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _request(number: int, steps: int) -> bytes:
    messages: list[object] = [{"role": "user", "content": f"Read the files for job {number}."}]
    for step in range(steps):
        function = {"name": "read", "arguments": json.dumps({"path": f"{step}.txt"})}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        text = "A line of an ordinary file.\n" * 62
        messages.append({"role": "tool", "tool_call_id": f"call_{step}", "content": text})
    return json.dumps({"model": _MODEL, "messages": messages}).encode()


def _time_calls(url: str, key: str, litellm: str, turns: int) -> dict[str, dict[str, float]]:
    """Under exec: the median seconds by size and way. The ways take turns, after one to warm up."""
    direct = httpx2.Client(transport=httpx2.HTTPTransport())  # It then ignores proxy variables.
    ways = {
        "direct": (direct, url, key),
        "LiteLLM": (direct, litellm, f"sk-{key}"),
        "by base URL": (direct, os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]),
        "through the HTTPS proxy": (httpx2.Client(proxy=os.environ["HTTPS_PROXY"]), url, key),
    }
    medians, number = {}, 0
    for size, (steps, _) in _SIZES.items():
        seconds: dict[str, list[float]] = {way: [] for way in ways}
        for _ in range(turns + 1):
            for way, (client, base_url, token) in ways.items():
                time.sleep(0.05)  # LiteLLM goes on working after it has answered.
                headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
                for _ in range(_CALLS_IN_A_TURN):
                    content, started = _request(number := number + 1, steps), time.perf_counter()
                    reply = client.post(
                        f"{base_url}/chat/completions", content=content, headers=headers
                    )
                    seconds[way].append(time.perf_counter() - started)
                    reply.raise_for_status()
        medians[size] = {
            way: statistics.median(it[_CALLS_IN_A_TURN:]) for way, it in seconds.items()
        }
    return medians


if __name__ == "__main__":
    print(json.dumps(_time_calls(*sys.argv[1:4], int(sys.argv[4]))))
