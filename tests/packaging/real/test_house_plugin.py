"""A company's distribution, which only a house file names, governs calls by every way in."""

import ast
import importlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.meter.provider import Provider
from tests.packaging.real.environments import Environment, run

SOURCE = Path(__file__).with_name("acme")
KEY = "acme-made-up-key-0123456789"
INPUT_PRICE, OUTPUT_PRICE = 20e-6, 100e-6
HOUSE = """
[observe]
acme_rules = {{ approved = ["acme-small"], log = "{log}" }}
"""


class AcmeServer(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.headers["x-acme-key"], body))
        reply = {"said": "Hello there.", "used": {"in": 9, "out": 2}, "why": "done"}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), AcmeServer) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def environment(wheels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("company")
    shutil.copytree(SOURCE, folder / "acme")
    environment = Environment(folder)
    everything = f"{wheels.by_name['gepa-stoppers']}[openai,bridges]"
    environment.install(*wheels.arguments(), everything, "./acme")
    return environment


@pytest.fixture
def ask(environment, server, house, tmp_path):
    """Runs the program, checks what it was told and what was logged, and gives the paid record."""
    house(HOUSE.format(log=(log := tmp_path / "log")))

    def ask(way, **variables):
        command = [environment.bin / "python", "-I", SOURCE / "program.py", way]
        if way == "exec":
            limit = ["--stop", "max_cost=1"]
            command = [environment.bin / "gepa-stoppers", "exec", *limit, "--", *command]
        variables |= {"ACME_URL": f"http://127.0.0.1:{server.server_port}", "ACME_KEY": KEY}
        refusal, answer = run(*command, cwd=tmp_path, **variables).splitlines()
        assert "acme-large is not approved" in refusal
        assert answer == "Hello there."
        refused, paid = map(json.loads, log.read_text().splitlines())
        assert (refused["model"], refused["outcome"], refused["cost"]) == (
            "acme-large",
            "refused",
            0,
        )
        assert (paid["model"], paid["outcome"]) == ("acme-small", "answered")
        return paid

    return ask


@pytest.mark.parametrize("way", ["exec", "meter()", "meter(policy)", "llm", "bridge"])
def test_its_rules_prices_and_wire_format_hold(ask, server, way):
    paid = ask(way)
    assert (paid["provider"], paid["input_tokens"], paid["output_tokens"]) == ("acme", 9, 2)
    assert paid["cost"] == pytest.approx(9 * INPUT_PRICE + 2 * OUTPUT_PRICE)
    [(key, body)] = server.requests
    assert (key, body["engine"]) == (KEY, "acme-small")
    assert 0 < body["limit"] * OUTPUT_PRICE < 1, "the cap does not keep the call within the limit"


def test_its_rules_and_prices_hold_for_another_providers_format(ask):
    with Provider() as provider:
        paid = ask("llm on OpenAI's format", **provider.environment())
    assert provider.billed_calls == 1
    assert paid["cost"] == pytest.approx((provider.tokens - 2) * INPUT_PRICE + 2 * OUTPUT_PRICE)


def test_it_imports_only_public_names():
    tree = ast.parse((SOURCE / "acme_gateway.py").read_text(encoding="utf-8"))
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)]
    ours = {each.module: each.names for each in imports if each.module.startswith("gepa_stoppers")}
    assert ours.keys() == {"gepa_stoppers", "gepa_stoppers_meter"}
    for module, names in ours.items():
        assert {each.name for each in names} <= set(importlib.import_module(module).__all__)
