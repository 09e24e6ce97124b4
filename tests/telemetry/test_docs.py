import inspect
import json
import os
import tomllib

from gepa_stoppers import build_observers
from gepa_stoppers_telemetry import OtelObserver, WebhookObserver
from tests.samples import ROOT, run_samples, samples

PAGE = "plugins/telemetry/README.md"


def without_what_varies(event):
    del event["time"], event["run"]["id"], event["totals"]["elapsed_seconds"]
    return event


def test_the_samples_do_what_the_page_says(receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("WEBHOOK_URL", receiver.url)
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)  # It exports to the console alone.
    printed = run_samples(PAGE, tmp_path, env=os.environ)

    assert printed.count('"name": "gepa_stoppers.iteration"') == 1
    [shown] = [json.loads(sample.text) for sample in samples(PAGE) if sample.language == "json"]
    assert list(map(without_what_varies, receiver.events)) == [without_what_varies(shown)]
    observers = build_observers(tomllib.loads((tmp_path / "run.toml").read_text())["observe"])
    assert list(map(isinstance, observers, [OtelObserver, WebhookObserver])) == [True, True]


def test_the_page_lists_every_option():
    page = (ROOT / PAGE).read_text(encoding="utf-8")
    for observer in OtelObserver, WebhookObserver:
        for option in inspect.signature(observer).parameters:
            assert f"| `{option}` |" in page
