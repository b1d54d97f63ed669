"""Exporting a Slurm cluster. The work is a shell script, since a login node may have no Python."""

import re
import shlex
import subprocess
from datetime import date, datetime
from pathlib import Path

from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError
from trace_lib.files import PathLike


def export_slurm(since: str | date, out: PathLike) -> Path:
    """Export this cluster's jobs, nodes and configuration to a new folder, for `ingest`.

    It needs Slurm's commands, and stops if `PrivateData` would hide other users' jobs. Any other
    file that you may not read is left out by name.

    Parameters
    ----------
    since
        The local date or time from which jobs are wanted.
    out
        The folder.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.ingest(tl.export_slurm("2025-01-01", "mine"), "store")  # doctest: +SKIP
    """
    command = ["sh", "-c", slurm_script(since, folder := Path(out).expanduser())]
    run = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
    if run.returncode:
        raise TraceLibError(run.stderr.strip())
    if run.stderr:
        say(run.stderr.strip())
    return folder


def slurm_script(since: str | date, out: PathLike) -> str:
    try:
        start = datetime.fromisoformat(str(since))
    except ValueError:
        start = datetime.max
    if start.tzinfo or start > datetime.now():
        raise InputError(f"since must be a past local date, such as 2025-01-01, not {since!r}.")
    values = {"SINCE": start.isoformat(timespec="seconds"), "OUT": str(out)}
    script = Path(__file__).with_suffix(".sh").read_text()
    return re.sub("@(SINCE|OUT)@", lambda name: shlex.quote(values[name[1]]), script)
