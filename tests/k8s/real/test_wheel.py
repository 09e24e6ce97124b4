import subprocess
import sys

from tests.samples import ROOT, samples

SCRIPT = """
from importlib.metadata import distributions
from gepa_stoppers import Supervisor

print(sorted(each.name for each in distributions() if each.name.startswith("gepa")))
with Supervisor(["k8s_pod", "k8s_node", "k8s_job", "k8s_configmap"], observers="k8s_events") as run:
    with run.work():
        print("spent")
print(run.result.explanation)
"""


def test_the_wheel_works_by_name_with_only_its_own_dependencies(workload, tmp_path):
    def uv(*arguments):
        subprocess.run(["uv", "--quiet", *arguments], cwd=tmp_path, check=True)

    for project in ("core", "plugins/k8s"):
        uv("build", "--wheel", "--out-dir=wheels", ROOT / project)
    uv("venv", f"--python={sys.executable}", "clean")
    uv("pip", "install", "--python=clean", *(tmp_path / "wheels").glob("*.whl"))
    workload.set_flag()
    printed = subprocess.check_output([tmp_path / "clean/bin/python", "-Ic", SCRIPT], text=True)
    assert printed.splitlines() == [
        "['gepa-stoppers-core', 'gepa-stoppers-k8s']",
        "k8s_configmap: ConfigMap gepa/gepa-stoppers says stop='true'",
    ]


def test_the_python_sample_needs_only_what_its_install_line_names(workload, tmp_path):
    *_, install, sample = samples("plugins/k8s/README.md")
    projects = install.text.removeprefix("pip install").split()
    python = tmp_path / "bin/python"
    subprocess.run(["uv", "venv", f"--python={sys.executable}", tmp_path], check=True)
    command = ["uv", "pip", "install", "--no-sources", f"--python={python}", *projects]
    subprocess.run(command, cwd=ROOT, check=True)
    workload.set_flag()
    script = f"examples, evaluate = [1, 2], float\n{sample.text}"
    printed = subprocess.check_output([python, "-Ic", script], text=True)
    assert printed == "k8s_configmap: ConfigMap gepa/gepa-stoppers says stop='true'\n"
