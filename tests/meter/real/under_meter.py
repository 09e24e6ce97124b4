"""Runs a script under `meter()`, and prints the run's totals. Arguments: DOLLARS SCRIPT [ARG]..."""

import json
import runpy
import sys

from gepa_stoppers import Supervisor
from gepa_stoppers_meter import meter

_, dollars, *sys.argv = sys.argv
with meter(), Supervisor({"max_cost": float(dollars)}) as run:
    runpy.run_path(sys.argv[0], run_name="__main__")
result = run.result
print(json.dumps([result.cost, result.total_tokens, [cause.name for cause in result.stopped_by]]))
