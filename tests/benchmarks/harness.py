"""Measuring time and memory, and the row that every benchmark reports."""

import contextlib
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass

import psutil

# A kept answer would be timed in place of the work.
os.environ.setdefault("TRACE_LIB_ANSWERS_MB", "0")


@dataclass
class Row:
    """One line of the report. `met` is None where there is no target."""

    measure: str
    value: str
    target: str = ""
    met: bool | None = None


@dataclass
class Measured:
    seconds: float
    peak_mb: float
    stdout: str
    cpu_seconds: float = 0


def timed(function, repeats=3):
    """The shortest wall time of `function()` in seconds, and its last result."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return best, result


def measure_process(*command, **options):
    """Run a command: wall time, output, and its process tree's peak memory and CPU (polled)."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = psutil.Popen([str(part) for part in command], stdout=out, stderr=err, **options)
        peak, cpu = 0, {}
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
                cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.05)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{command} failed:\n{err.read()[-2000:]}")
        return Measured(seconds, peak / 1e6, out.read(), sum(cpu.values()))
