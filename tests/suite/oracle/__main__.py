"""Prints cases, one a line: `python -m oracle random|opinfo|range|ulps SCALE`."""

import importlib
import json
import sys
import warnings

warnings.simplefilter("ignore")
for case in importlib.import_module(f"oracle.{sys.argv[1]}_cases").cases(int(sys.argv[2])):
    print(json.dumps(case))
