"""The published example instances, against the authors' program and proven optima."""

import xml.etree.ElementTree as xml

import pandas as pd
import pytest

from tests.moldable.cases import makespan
from trace_lib.moldable import compare, read_instance, solve


def test_heft_gives_the_published_makespans(reference):
    cases = pd.read_csv(reference / "expected/heft.csv")
    assert len(cases)
    for case in cases.itertuples():
        instance = read_instance(reference / "data/moldable" / case.instance)
        for compat, expected in [(True, case.makespan), (False, case.makespan_typo_fixed)]:
            schedule = solve(
                instance, priority=case.prio, sequential=case.sequential, compat=compat
            )
            assert makespan(schedule) == pytest.approx(expected, rel=1e-12), case


def test_the_output_files_match(reference, cli, tmp_path):
    problem = reference / "data/moldable/problem_n10_m4_k1_i0.in.bz2"
    cli("moldable", "-i", problem, "-p", "lpt", "--csv", tmp_path / "a", "-j", tmp_path / "b")
    example = reference / "expected/moldable-example"
    assert (tmp_path / "a").read_text() == example.with_suffix(".csv").read_text()
    ours, theirs = (
        xml.canonicalize(from_file=path, strip_text=True)
        for path in (tmp_path / "b", example.with_suffix(".jed"))
    )
    assert ours == theirs


def test_against_the_optima(reference):
    optima = pd.read_csv(reference / "expected/moldable-optima.csv", index_col=0)["optimal"]
    table = compare(read_instance(reference / "data/moldable" / name) for name in optima.index)
    optimal = table["instance"].map(optima)
    ratio = table["makespan"] / optimal
    assert (table["lower_bound"] <= optimal * 1.0001).all()
    assert ratio.min() >= 0.9999
    assert (ratio <= table["guarantee"]).sum() == 3 * len(optima)
    best = ratio[table["algorithm"] == "best"]
    assert best.mean() <= 1.01
    assert best.max() <= 1.05
