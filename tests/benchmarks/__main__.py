"""Run the benchmarks named on the command line, or all, and print each as a Markdown table."""

import os
import platform
import sys
from importlib import import_module

import psutil

AREAS = (
    "traces",
    "job_logs",
    "scale",
    "whole_cell",
    "tables",
    "sweeps",
    "simulator",
    "replay",
    "learning",
    "moldable",
)


def main(areas):
    if unknown := set(areas) - set(AREAS):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from: {', '.join(AREAS)}.")
    print(
        f"{os.cpu_count()} cores ({platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}"
    )
    for area in areas:
        rows = import_module(f"tests.benchmarks.{area}").run()
        print(f"\n## {area}\n\n| Measure | Result | Target |\n|---|---|---|")
        for row in rows:
            verdict = {None: "", True: " (met)", False: " (**missed**)"}[row.met]
            print(f"| {row.measure} | {row.value} | {row.target}{verdict} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or AREAS)
