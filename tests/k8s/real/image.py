"""The shipped Dockerfile's `pip install`, in a clean environment that stands for the image."""

import json
import os
import re
import shlex
import subprocess
from string import Template

from tests.k8s.real.workload import MANIFESTS
from tests.samples import ROOT, samples

OWN_REQUIREMENT = "tabulate"
"""Nothing else in the image depends on it."""


class Image:
    def __init__(self, folder):
        dockerfile = (MANIFESTS / "Dockerfile").read_text()

        def find(pattern):
            return re.search(pattern, dockerfile, re.MULTILINE)[1]

        self.entrypoint = json.loads(find(r"^ENTRYPOINT (.+)"))
        self.project = folder / "project"
        self.project.mkdir()
        for sample in samples("plugins/k8s/README.md"):
            if sample.title:
                (self.project / sample.title).write_text(sample.text)
        with (self.project / "requirements.txt").open("a") as requirements:
            print(OWN_REQUIREMENT, file=requirements)

        python = "python" + find(r"^FROM python:([\d.]+)")
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.environment = {"PATH": str(folder / "venv/bin")}
        arguments = dict(re.findall(r"^ARG (\w+)=(.+)", dockerfile, re.MULTILINE))
        line = Template(find(r"(pip install .+)")).substitute(arguments)
        words = [word.replace("/checkout", str(ROOT)) for word in shlex.split(line)]
        install = [*words, "--quiet", "--no-compile"]
        subprocess.run(install, cwd=self.project, env=os.environ | self.environment, check=True)

    def run(self, *command, cwd=None, **variables):
        """Gives what it printed."""
        done = subprocess.run(
            command,
            cwd=cwd or self.project,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
