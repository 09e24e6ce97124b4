"""Finds and runs the code samples in the docs."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
_FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class Sample(NamedTuple):
    language: str
    title: str
    text: str


def samples(page):
    return [Sample(*found) for found in _FENCE.findall((ROOT / page).read_text(encoding="utf-8"))]


def run_samples(page, folder, *, prelude="", env=None):
    """Write the page's titled samples as files, then run its other Python samples as one script."""
    script = [prelude]
    for sample in samples(page):
        if sample.title:
            (folder / sample.title).parent.mkdir(parents=True, exist_ok=True)
            (folder / sample.title).write_text(sample.text, encoding="utf-8")
        elif sample.language == "python":
            script.append(sample.text)
    (folder / "samples_of_page.py").write_text("\n".join(script), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "samples_of_page.py"],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
