import os
import shutil

import psutil
import pytest

from tests.parallel.contract import CHECKS
from tests.parallel.sockets import listening_beyond_loopback, refusing_port
from tests.parallel.tables import all_tables, assert_equal_tables
from trace_lib import Engine, InputError, TraceLibError, map_reduce

pyspark = pytest.importorskip("pyspark", reason="needs the spark extra")
needs_java = pytest.mark.skipif(
    not (shutil.which("java") or os.environ.get("JAVA_HOME")), reason="Spark needs Java"
)


@pytest.fixture(scope="module")
def engine():
    engine = Engine("spark", workers=2)
    with pytest.MonkeyPatch.context() as patch:
        # The optimising compiler costs more than it saves in so short a life.
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        assert engine.workers == 2
    yield engine
    engine.close()


@needs_java
def test_contract(engine, tmp_path):
    """In one test, so that parallel test runners do not each start a JVM."""
    for check in CHECKS:
        check(engine, tmp_path)
    assert not listening_beyond_loopback(psutil.Process())

    context = pyspark.SparkContext.getOrCreate()
    assert context.uiWebUrl is None
    for client in (pyspark.sql.SparkSession(context), None):
        with Engine("spark", client=client):
            assert map_reduce(lambda _: pyspark.TaskContext.get() is not None, "a") == [True]
    assert context.parallelize([1], 1).collect() == [1]  # a user's session is left running
    with pytest.raises(InputError, match=r"already runs on local\[2\]"):
        map_reduce(abs, [1], engine=Engine("spark", address="local[1]"))


@needs_java
def test_equal_tables(seven_hours, local_tables, engine, tmp_path):
    assert_equal_tables(all_tables(seven_hours, tmp_path / "store", engine), local_tables)


def test_an_unreachable_master():
    with refusing_port() as port, pytest.raises(TraceLibError, match=f"Cannot reach .*:{port}"):
        map_reduce(abs, [1], engine=Engine("spark", address=f"spark://127.0.0.1:{port}"))


def test_a_wrong_session():
    with pytest.raises(InputError, match="needs a SparkSession"):
        map_reduce(abs, [1], engine=Engine("spark", client="mine"))
