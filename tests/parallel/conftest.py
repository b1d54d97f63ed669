import pytest

from tests.parallel.tables import all_tables
from trace_lib import Engine


@pytest.fixture(scope="session")
def seven_hours(reference):
    return reference / "data/borg2011/seven-hours"


@pytest.fixture(scope="session")
def local_tables(seven_hours, tmp_path_factory):
    tables = all_tables(seven_hours, tmp_path_factory.mktemp("local") / "store", Engine(workers=2))
    assert tables["slowdown"]["measured"].sum() > 0
    return tables
