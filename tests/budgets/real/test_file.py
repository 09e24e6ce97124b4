"""A SQLite file, under what can only be done to a whole process."""

import subprocess
import sys

SPEND = """
import os, resource, sys
from gepa_stoppers import Supervisor, report_usage

def spend(most, before=lambda turn: None):
    policy = {"budget": {"name": "team", "url": sys.argv[1], "cost": 100, "patience": 0.3}}
    with Supervisor(policy) as run:
        for turn in range(most):
            before(turn)
            with run.work(cost=1):
                report_usage(cost=1)
    return run.result
"""


def output_of(program, file):
    command = [sys.executable, "-c", SPEND + program, file.url]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_disk_that_takes_no_more_interrupts_the_run_and_loses_nothing(file):
    program = """
def fill_the_disk(turn):
    if turn == 5:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

result = spend(100, fill_the_disk)
print(result.cost, result.interrupted, result.explanation)
"""
    assert output_of(program, file).startswith("5.0 True budget: gave up after 0.3 s on the file")
    assert file.total("cost") == 5


def test_a_forked_process_goes_on_counting_after_its_parent_has_closed_the_file(file):
    program = """
spend(1)
(has_begun, begin), (has_ended, parents_end) = os.pipe(), os.pipe()
if os.fork():
    os.read(has_begun, 1)
else:
    os.close(parents_end)
    spend(2)
    os.write(begin, b".")
    os.read(has_ended, 1)
    print(spend(4).cost, flush=True)
    os._exit(0)
"""
    assert output_of(program, file) == "4.0\n"
    assert file.total("cost") == 7
