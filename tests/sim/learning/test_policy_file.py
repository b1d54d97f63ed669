import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sim.cases import workload
from trace_lib import InputError, sim
from trace_lib.sim import learning

FIXTURES = Path(__file__).parents[2] / "fixtures"
V1 = FIXTURES / "policy-v1.json"
JOBS = workload(
    sim.Cluster(cpu=[4, 6], memory=[1, 0.8]),
    submit=[0, 0, 0, 2, 5],
    duration=[3, 11, 7, 20, 2],
    cpu=[1, 2, 0.5, 1, 3],
    memory=[0.3, 0.1, 0.25, 0.05, 0.2],
    instances=[5, 3, 4, 2, 3],
)


@pytest.mark.parametrize("name", ["policy-v1.json", "policy-v1.deepjs.json"])
def test_version_1_runs_as_it_did_and_resumes(name, tmp_path):
    expected = json.loads((FIXTURES / "policy-v1.expected.json").read_text())[name]
    policy = learning.load_policy(FIXTURES / name)
    (episode,) = learning.play_episodes(JOBS, policy)
    assert episode.action.tolist() == expected["action"]
    np.testing.assert_allclose(np.vstack(episode.features).sum(axis=0), expected["feature_sums"])

    policy.save(tmp_path / name)
    options = {"method": policy.method, "out": tmp_path / name, "resume": True}
    np.testing.assert_allclose(
        learning.train(JOBS, iterations=2, **options).weights, policy.weights
    )
    assert len(learning.train(JOBS, iterations=3, **options).history) == 3


def test_a_path_stands_for_its_policy(policy, tmp_path):
    path = tmp_path / "policy.json"
    policy.save(path)
    runs = sim.compare(JOBS, {"object": policy, "path": path, "text": str(path)})
    assert len(runs.drop(columns="policy").drop_duplicates()) == 1
    assert sim.compare(JOBS, path)["policy"][0] == sim.simulate(JOBS, path).policy == str(path)
    loaded = learning.load_policy(path)
    pd.testing.assert_frame_equal(loaded.history.assign(policy=policy.name), policy.history)


def test_an_editor_may_reformat_it(tmp_path):
    text = json.dumps(json.loads(V1.read_text()), indent=2, sort_keys=True)
    (tmp_path / "p").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (learning.load_policy(tmp_path / "p").weights == learning.load_policy(V1).weights).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "weights": None}, "version 2.*Upgrade"),
        ({"format": "other"}, "not a policy file"),
        ({"features": ["gpu"]}, r"other features \(gpu\)"),
        ({"weights": [1.0]}, "damaged"),
        ({"weights": [1.0] * len(learning.load_policy(V1).features)}, "damaged"),
        ({"weights": [float("nan")]}, "damaged"),
        ({"iterations": []}, "damaged"),
    ],
)
def test_wrong_contents(tmp_path, change, message):
    (tmp_path / "p.json").write_text(json.dumps(json.loads(V1.read_text()) | change))
    with pytest.raises(InputError, match=f"p.json: .*{message}"):
        learning.load_policy(tmp_path / "p.json")


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"\x80\x04N.", b'{"a":' * 100_000, V1.read_bytes()[:900]], ids=len
)
def test_other_files(tmp_path, data):
    (tmp_path / "p.json").write_bytes(data)
    with pytest.raises(InputError, match=r"p\.json: "):
        learning.load_policy(tmp_path / "p.json")


@given(place=st.integers(0, 1200), byte=st.integers(0, 255))
def test_a_changed_byte_never_changes_the_weights(tmp_path_factory, place, byte):
    path, data = tmp_path_factory.getbasetemp() / "changed.json", bytearray(V1.read_bytes())
    data[place] = byte
    path.write_bytes(data)
    with contextlib.suppress(InputError):
        assert (learning.load_policy(path).weights == learning.load_policy(V1).weights).all()
