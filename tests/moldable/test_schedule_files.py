import xml.etree.ElementTree as xml

import pandas as pd
import pytest

from trace_lib.moldable import Instance, generate_instance, solve, write_csv, write_jedule

SPLIT = pd.DataFrame(
    [(1, "cpu", 0, 1, 0, 5), (1, "cpu", 2, 2, 0, 5), (2, "gpu", 0, 1, 0, 3)],
    columns=["task", "device", "first_unit", "units", "start", "end"],
)


def test_csv_has_a_line_for_each_block(tmp_path):
    write_csv(SPLIT, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "name;type;setid;sres;nres;stime;etime",
        "1;0;0;0;1;0.000000;5.000000",
        "1;0;0;2;2;0.000000;5.000000",
        "2;1;0;0;1;0.000000;3.000000",
    ]


def test_csv_has_more_decimals_for_short_tasks(tmp_path):
    write_csv(solve(Instance([[1.5e-7]], gpus=0)), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().endswith(";0.000000000;0.000000150\n")


def test_jedule_has_a_node_for_each_task(tmp_path):
    write_jedule(SPLIT, Instance([[5] * 4] * 2, [3, 3], gpus=1), tmp_path / "out.jed")
    split, _ = xml.parse(tmp_path / "out.jed").iter("node_statistics")
    assert [hosts.attrib for hosts in split.iter("hosts")] == [
        {"start": "0", "nb": "1"},
        {"start": "2", "nb": "2"},
    ]
    assert split.find(".//*[@name='host_nb']").get("value") == "3"
    assert split.find("*[@name='type']").get("value") == "computation"


def test_both_formats_give_the_sets_of_approx32(tmp_path):
    instance = generate_instance(10, 4, 1, seed=0)
    schedule = solve(instance, "approx32")
    write_jedule(schedule, instance, tmp_path / "out.jed")
    write_csv(schedule, tmp_path / "out.csv")
    root = xml.parse(tmp_path / "out.jed")
    sets = pd.read_csv(tmp_path / "out.csv", sep=";")["setid"]
    assert sets.nunique() > 1
    assert [kind.get("value") for kind in root.iterfind(".//*[@name='type']")] == [
        f"set{number}" for number in sets
    ]
    guess = root.find("meta_info/meta[@name='lambda']").get("value")
    assert float(guess) == pytest.approx(schedule.attrs["lambda"], rel=1e-11)
