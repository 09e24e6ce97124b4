"""What the checkout declares."""

import re
import tomllib
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

from tests.samples import ROOT


def read_pyproject(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def readme_command(ending):
    """The README's one line that sets up an environment and ends like this."""
    lines = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()
    [command] = [line for line in lines if "python3 -m venv" in line and line.endswith(ending)]
    return command


def relative_links(markdown):
    """The targets of links and images that would lead nowhere from an index's page."""
    targets = re.findall(r"""<[^>]*\b(?:href|src)=["']([^"']*)""", MarkdownIt().render(markdown))
    return [each for each in targets if not (urlsplit(each).scheme or each.startswith("#"))]


PLUGINS = sorted(file.parent.name for file in ROOT.glob("plugins/*/pyproject.toml"))
MEMBERS = {"core": ROOT / "core", **{name: ROOT / "plugins" / name for name in PLUGINS}}
STANDARD = {"budgets", "calls", "cli", "core", "exec", "limits", "meter", "scores", "system"}
