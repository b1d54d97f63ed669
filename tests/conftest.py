import functools
import os
import signal
import tempfile
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import trace_lib as tl
from trace_lib.cli import main

os.environ["MPLBACKEND"] = "Agg"
# A kept answer would hide a difference between engines, or damage to a store.
os.environ["TRACE_LIB_ANSWERS_MB"] = "0"
# A run started in the background ignores Ctrl-C, and would pass that on to the commands it tests.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep the sample and compiled code out of the user's cache. xdist workers inherit this."""
    if "PYTEST_XDIST_WORKER" not in os.environ and "TRACE_LIB_CACHE" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="trace-lib-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["TRACE_LIB_CACHE"] = cache.name


@pytest.fixture(scope="session")
def reference():
    """The folder of real traces (data/) and their right answers (expected/)."""
    if not os.environ.get("TRACE_LIB_REFERENCE"):
        pytest.skip("set TRACE_LIB_REFERENCE to the folder of reference data")
    return Path(os.environ["TRACE_LIB_REFERENCE"]).resolve()


@pytest.fixture
def cli():
    """Run `trace-lib` in this process. A traceback fails the test."""
    return lambda *args, **options: CliRunner().invoke(
        main, [str(arg) for arg in args], catch_exceptions=False, **options
    )


@pytest.fixture(scope="session")
def sample_shards(tmp_path_factory):
    """A small synthetic trace: the folder above sample-a/ and sample-b/. Do not change it."""
    folder = tmp_path_factory.mktemp("shards")
    tl.write_sample(folder, events=20_000, seed=1)
    return folder


@pytest.fixture(scope="session")
def sample_store(sample_shards, tmp_path_factory):
    return tl.ingest(sample_shards, tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def real_store(reference, tmp_path_factory):
    """The store of a 2011 excerpt: real_store("first-part") or real_store("seven-hours")."""

    @functools.cache
    def build(name):
        with warnings.catch_warnings(action="ignore", category=tl.TraceWarning):
            return tl.ingest(reference / "data/borg2011" / name, tmp_path_factory.mktemp(name))

    return build
