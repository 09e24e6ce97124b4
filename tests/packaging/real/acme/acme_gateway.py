"""A company's own plugin: its approved models, its log, its prices and its model server."""

import json
from pathlib import Path

from gepa_stoppers import CallRefused
from gepa_stoppers_meter import Format, Provider


class Rules:
    def __init__(self, approved: list[str], log: Path):
        self._approved, self._log = approved, log

    def before_call(self, request):
        if request.model not in self._approved:
            raise CallRefused(f"{request.model} is not approved")

    def on_call(self, call):
        fields = ("provider", "model", "outcome", "input_tokens", "output_tokens", "cost")
        with self._log.open("a") as log:
            print(json.dumps({name: getattr(call, name) for name in fields}), file=log)

    def model_price(self, provider, model):
        return {"input": 20, "output": 100} if model.startswith("acme-") else None


class Complete(Format):
    path = r"/rpc/complete"
    cap_field = "limit"

    def model(self, path, body):
        return str(body.get("engine", ""))

    def read(self, reading, document):
        used = document.get("used", {})
        reading.note(usage={"input_tokens": used.get("in"), "output_tokens": used.get("out")})
        reading.finished = "why" in document
        reading.hit_cap = document.get("why") == "limit"

    def error(self, status, message):
        return {"problem": message}


class Acme(Provider):
    formats = (Complete(),)
    url_variables = ("ACME_URL",)
    key_variables = ("ACME_KEY",)
