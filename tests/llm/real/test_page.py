import shutil
import subprocess

from tests.samples import ROOT


def test_the_run_file_of_the_page_is_valid(tmp_path):
    folder = shutil.copytree(ROOT / "benchmarks/real-model", tmp_path / "reviews")
    report = subprocess.check_output(["gepa-stoppers", "check", "run.toml"], cwd=folder, text=True)
    assert "score_threshold" in report
