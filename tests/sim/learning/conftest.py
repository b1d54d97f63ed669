import pytest

from trace_lib import Engine, sim
from trace_lib.sim import learning


@pytest.fixture(autouse=True)
def one_worker():
    """Starting processes would cost more than these tests' episodes."""
    with Engine(workers=1):
        yield


@pytest.fixture(scope="session")
def windows():
    """Synthetic, short and crowded."""
    tasks = sim.generate_workload(96, load=3, cluster=sim.Cluster(2, cpu=8), seed=3).tasks
    tasks[["cpu", "memory"]] *= 8
    tasks["instances"] = tasks["instances"].clip(upper=12)
    return sim.Workload(tasks, cluster=sim.Cluster(2, cpu=8), origin="synthetic").windows(24)


@pytest.fixture(scope="session")
def policies(windows):
    return {
        method: learning.train(windows[:12], method=method, iterations=n, engine=Engine(workers=1))
        for method, n in [("evolution", 10), ("deepjs", 2)]
    }


@pytest.fixture(params=["evolution", "deepjs"])
def policy(request, policies):
    return policies[request.param]
