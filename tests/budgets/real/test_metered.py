"""A shared budget under the meter."""

import os
import subprocess
import sys

import httpx2
import pytest

from gepa_stoppers import Supervisor
from gepa_stoppers_meter import meter
from tests.budgets.helpers import TEAM
from tests.meter.asking import asking
from tests.meter.provider import Provider, Reply
from tests.samples import ROOT

PROGRAM = """
import os, sys, httpx2
from gepa_stoppers import Supervisor
from gepa_stoppers_meter import meter
from tests.meter.asking import asking

with meter(), Supervisor({"budget": {"name": "team", "url": "${STORE_URL}", "cost": 1}}) as run:
    request = asking("messages", key=os.environ["ANTHROPIC_API_KEY"])
    request.post(httpx2, os.environ["ANTHROPIC_BASE_URL"]).raise_for_status()
    asking().post(httpx2, sys.argv[1]).raise_for_status()  # Round the proxy, with its own key.
"""


def test_a_call_is_charged_once_when_exec_and_its_command_share_a_budget(store):
    with Provider() as provider:
        stop = 'budget={name = "team", url = "${STORE_URL}", cost = 1}'
        command = [sys.executable, "-m", "gepa_stoppers_cli", "exec", "--stop", stop]
        command += ["--", sys.executable, "-c", PROGRAM, provider.url]
        subprocess.run(command, env=os.environ | provider.environment(), cwd=ROOT, check=True)
    assert provider.billed_calls == 2
    assert store.total("cost") == pytest.approx(provider.cost)


def test_a_cap_shrinks_to_what_a_shared_budget_has_left(store):
    policy = {"budget": TEAM["budget"] | {"tokens": 1000}}
    with Provider() as provider, httpx2.Client() as client, meter(), Supervisor(policy) as run:
        provider.script(Reply("word " * 100))
        while True:
            asking(cap=None).post(client, provider.url)
    assert run.stopped_by[0].name == "budget"
    assert 700 < store.total("tokens") == provider.tokens <= 1000
