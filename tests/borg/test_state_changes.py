import gzip
import io
import json

import pandas as pd
import pytest

import trace_lib as tl
from trace_lib.borg import slowdown_from_state_changes

FINISH, EVICT = [0, 3, 6], [0, 3, 4]
DOCUMENT = {
    "val": {
        "103": [
            [[4_000_000, EVICT], [2_000_000, FINISH], [6_000_000, EVICT]],
            [[0, FINISH]],
            [[5, EVICT], [5, []]],
        ],
        "25": [[[1_000_000, FINISH], [1_000_000, FINISH]]],
    },
    "non": {"103": 7, "-1": 2},
}


def write(path, document=DOCUMENT):
    path.write_bytes(gzip.compress(json.dumps(document).encode()))
    return path


def test_on_paper(tmp_path):
    table = slowdown_from_state_changes(write(tmp_path / "b_state_changes.json.gz"))
    assert set(table.cell) == {"b"}
    counts = table[["priority", "tasks", "finished", "censored", "zero_length", "measured"]]
    assert counts.to_numpy().tolist() == [
        [-1, 2, 0, 0, 0, 0],
        [25, 1, 1, 0, 0, 1],
        [103, 10, 2, 0, 1, 1],
    ]
    assert table.mean_slowdown[1:].tolist() == [2, 3]
    assert table.mean_total_s[1:].tolist() == [2, 6]


def test_compat_keeps_the_faults(tmp_path):
    table = slowdown_from_state_changes(write(tmp_path / "b.json.gz"), compat=True)
    row = table.iloc[2]
    assert (row.n_fsh, row.c_zero_end, row.s_all, row.m_all) == (3, 1, 12e6, 3e6)
    assert (row.s_slow, row.m_slow) == (2 + 6, 4)  # 2 is carried over from priority 25


def test_several_files_after_one_flag_can_be_pooled(cli, tmp_path):
    files = [write(tmp_path / f"{cell}_state_changes.json.gz") for cell in "ab"]
    result = cli("table", "slowdown", "--state-changes", *files, "--by", "tier", "--pool")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table[["cell", "tier", "tasks"]][:2].to_numpy().tolist() == [
        ["all", "free", 2],
        ["all", "batch", 20],
    ]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"val": {}}, "non"),
        ({"val": {}, "non": {}}, "no task"),
        ({"val": {"high": []}, "non": {}}, "unexpected content"),
        ({"val": {"1": [[[5, [11]]]]}, "non": {}}, "priority 1.*<= 10"),
        ({"val": {"1": [[5, FINISH]]}, "non": {}}, "A task is a list"),
        ({"val": {"1": [[[-5, FINISH]]]}, "non": {}}, "negative"),
        ({"val": {"1": [[[2**63 - 1, EVICT], [5, FINISH]]]}, "non": {}}, "priority 1"),
    ],
)
def test_bad_content_names_the_file_and_cause(tmp_path, document, cause):
    with pytest.raises(tl.InputError, match=f"a.json.gz: .*{cause}"):
        slowdown_from_state_changes(write(tmp_path / "a.json.gz", document))


def test_compat_equals_the_thesis_scripts_output(cli, reference):
    source = reference / "data/state-changes/a_state_changes.json.gz"
    result = cli("table", "slowdown", "--state-changes", source, "--compat")
    assert result.stdout == (reference / "expected/a_slowdown_table.csv").read_text()
