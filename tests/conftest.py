import functools
import os
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import trace_lib as tl
from trace_lib.cli import main

os.environ["MPLBACKEND"] = "Agg"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the built-in sample out of the user's cache, and share it between xdist workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACE_LIB_CACHE", str(shared / "cache"))
        yield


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
