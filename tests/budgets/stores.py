"""A store as tests see it from outside."""

import json
import time
from datetime import UTC, datetime
from types import SimpleNamespace

from gepa_stoppers_budgets import _sqlite, open_store

DETAILS = "gepa-stoppers:details:team"


class StoreUnderTest:
    """Most of this looks at the budget named team."""

    url: str

    def keys(self):
        prefix = "gepa-stoppers:"
        return sorted(key.removeprefix(prefix) for key in open_store(self.url).keys(prefix))

    def field(self, key, name):
        return open_store(self.url).get([(key, name)])[0]

    def total(self, meter):
        return float(self.field("gepa-stoppers:budget:team", meter) or 0)

    def line(self):
        """The dollars that each run in line wants."""
        places = json.loads(self.field(DETAILS, "line") or "{}")
        return [float(place["wants"]["cost"]) for place in places]

    def load(self, hashes):
        script = """
            for _, key in ipairs(keys) do
              for field, text in pairs(request[key]) do store.set(key, field, text) end
            end
            return true"""
        open_store(self.url).run(script, list(hashes), hashes)

    def delete(self, *keys):
        script = "for _, key in ipairs(keys) do store.delete(key) end return true"
        open_store(self.url).run(script, keys, {})

    def end_leases(self):
        """As if no run had been heard from for a long time."""
        self.delete(*open_store(self.url).keys("gepa-stoppers:lease:"))


class SqliteFile(StoreUnderTest):
    def __init__(self, folder, monkeypatch):
        self.path = folder / "budgets.sqlite"
        self.url = f"sqlite://{self.path}"
        self._monkeypatch = monkeypatch

    def size(self):
        """In bytes, with its log."""
        return sum(each.stat().st_size for each in self.path.parent.iterdir())

    def set_clock(self, moment):
        """For this process only. The clock runs on from there."""
        ahead = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() - time.time()
        clock = SimpleNamespace(time=lambda: time.time() + ahead)
        self._monkeypatch.setattr(_sqlite, "time", clock)
