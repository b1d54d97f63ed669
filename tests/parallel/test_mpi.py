import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.parallel.tables import assert_equal_tables

# MPICH's usual mpiexec always listens on every address. This one, with shared memory, on none.
MPIEXEC = Path(sys.executable).with_name("mpiexec.gforker")
pytestmark = pytest.mark.skipif(
    not (find_spec("mpi4py") and MPIEXEC.exists()), reason="needs the mpi extra and mpich"
)

CONTRACT = """
import pathlib, sys, psutil, trace_lib
with trace_lib.Engine("mpi") as engine:
    from tests.parallel import contract, sockets
    for check in contract.CHECKS:
        check(engine, pathlib.Path(sys.argv[1]))
    print(engine.workers, sockets.listening_beyond_loopback(psutil.Process().parent()))
"""
TABLES = """
import pathlib, pickle, sys
from tests.parallel.tables import all_tables
tables = all_tables(sys.argv[1], sys.argv[2] + "/store", "mpi")
pathlib.Path(sys.argv[2], "tables").write_bytes(pickle.dumps(tables))
"""


def mpiexec(ranks, *arguments):
    return subprocess.run(
        [MPIEXEC, "-n", str(ranks), sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "MPIEXEC_TIMEOUT": "600"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )


def test_contract_with_only_rank_0_going_on(tmp_path):
    done = mpiexec(3, "-c", CONTRACT, tmp_path)
    assert (done.returncode, done.stdout) == (0, b"2 []\n"), done.stderr.decode()


def test_equal_tables_under_the_launcher_of_mpi4py(seven_hours, local_tables, tmp_path):
    done = mpiexec(3, "-m", "mpi4py.futures", "-c", TABLES, seven_hours, tmp_path)
    assert done.returncode == 0, done.stderr.decode()
    assert_equal_tables(pickle.loads((tmp_path / "tables").read_bytes()), local_tables)


@pytest.mark.parametrize(
    ("ranks", "message"), [(1, b"mpiexec -n 3 trace-lib"), (3, b"missing.json")]
)
def test_a_command_fails_once_and_every_rank_ends(tmp_path, ranks, message):
    flags = [tmp_path / "missing.json", "--store", tmp_path / "store", "--engine", "mpi"]
    done = mpiexec(ranks, "-m", "trace_lib", "ingest", *flags)
    assert done.returncode == 1
    assert done.stderr.count(b"Error:") == 1 and message in done.stderr
    assert b"Traceback" not in done.stderr
