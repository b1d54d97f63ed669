"""Files as users hold them: the same rows as a clean file, or a message that names the cause."""

import gzip
import io
import json
import re
import shutil

import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import AFTER_WINDOW, facts_of
from trace_lib.formats.delimited import MAX_LINE_BYTES
from trace_lib.formats.discovery import find_sources

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.errors.TraceWarning")

ROWS = [[601000000, "SUBMIT", 12, 0, 9, 0.25], [602000000, "FINISH", 12, 0, 9, 0.25]]
PART, JSON = "task_events/part-00000-of-00500.csv", "instance_events-000000000000.json"
CSV_2011 = "601000000,,12,0,,0,u,1,9,0.25,0.5,0,0\n602000000,,12,0,7,4,u,1,9,0.25,0.5,0,0\n"
HEADER_2011 = (
    "Time,missing info,Job ID,task index,machine ID,event type,user,scheduling class,priority,"
    "CPU request,memory request,disk,different machines\n"
)
FLAT = (
    "time,type,collection_id,instance_index,priority,resource_request.cpus\n"
    "601000000,0,12,0,9,0.25\n602000000,6,12,0,9,0.25\n"
)
RECORDS = [
    {"time": "601000000", "collection_id": "12", "priority": "9"},
    {"time": "602000000", "collection_id": "12", "priority": "9", "type": "6"},
]


def lines(change=lambda record: record):
    records = (change({**record, "resource_request": {"cpus": 0.25}}) for record in RECORDS)
    return "".join(json.dumps(record) + "\n" for record in records)


def ingested(tmp_path, name, text):
    path = tmp_path / "in" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    content = text if isinstance(text, bytes) else text.encode()
    path.write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
    return tl.ingest(path, tmp_path / "store")


def rows_of(store):
    query = "SELECT time, event, job, task, priority, cpu FROM task_events ORDER BY time"
    return store.sql(query).to_numpy().tolist()


def as_saved(text):
    return "\ufeff\r\n" + text.replace("\n", "\r\n \r\n").rstrip()


SAME = {
    "2011": (PART + ".gz", CSV_2011),
    "2011 outside its folder": ("part-00003-of-00500.csv", CSV_2011),
    "2011 from Windows": (PART, as_saved(CSV_2011)),
    "2011 with a header": (PART, HEADER_2011 + CSV_2011),
    "2011 renamed": ("mine.csv", HEADER_2011 + CSV_2011),
    "2011 from BigQuery": ("task_events_000000000000.csv", HEADER_2011 + CSV_2011),
    "2011 with pandas' header": (PART, ",".join(map(str, range(13))) + "\n" + CSV_2011),
    "2011 titled": (PART, "Task events,,\n\n" + HEADER_2011 + CSV_2011 + "," * 12 + "\n"),
    "2011 with semicolons": (PART, CSV_2011.replace(",", ";")),
    "2011 with float ids": (PART, CSV_2011.replace(",7,", ",7.0,").replace(",12,", ", 12 ,")),
    "2011 all as floats": (PART, re.sub(r"(?<![\d.])(\d+)(?![\d.])", r"\1.0", CSV_2011)),
    "flattened": ("mine.csv", FLAT),
    "flattened in capitals": ("MINE.CSV", "My export\n" + FLAT.upper().replace(",", ";")),
    "flattened from Windows": ("mine.csv", as_saved(FLAT.replace("resource_request.", ""))),
    "python records": ("a.csv", FLAT.replace(".cpus", "").replace("0.25", "{'cpus': 0.25}")),
    "json": (JSON + ".gz", lines()),
    "json from Windows": (JSON, as_saved(lines())),
    "json in capitals": (JSON, lines().upper()),
    "json with empty keys": (JSON, lines(lambda record: {"": {"time": 1}, **record})),
    "BigQuery numbers": ("bq.json", lines().replace('"6"', "6").replace('"12"', "12")),
    "BigQuery names": (JSON, lines().replace('"6"', '"FINISH"')),
    "BigQuery selection": (JSON, lines().replace('"resource_request": {', "").replace("}}", "}")),
    "dotted keys": (JSON, lines().replace('request": {"', "request.").replace("}}", "}")),
}


@pytest.mark.parametrize("case", SAME)
def test_reads_as_the_clean_file(tmp_path, case):
    store = ingested(tmp_path, *SAME[case])
    assert rows_of(store) == ROWS
    assert store.summary().dropped.tolist() == [0]


REFUSED = {
    "event code": (PART, CSV_2011.replace(",4,u", ",9,u"), "unknown state, such as '9' .line 2"),
    "event name": (JSON, lines().replace('"6"', '"EXPLODE"'), "unknown state, such as 'EXPLODE'"),
    "cut last row": (PART, CSV_2011 + "5,6", "last line is cut short"),
    "trailing comma": ("part-00000-of-00500.csv", CSV_2011.replace("\n", ",\n"), "trailing comma"),
    "archive": ("archive.zip", "PK", "is an archive"),
    "bad first row": (PART, "oops\n" + CSV_2011, "line 1: neither a header nor a row"),
    "index column": (PART, "0," + CSV_2011, "14 columns"),
    "too few columns": (PART, "time,job ID,task index\n1,2,3\n", "no column `event type`"),
    "decimal comma": (PART, CSV_2011.replace(",", ";").replace(".", ","), "decimal point"),
    "rounded id": ("a.csv", FLAT.replace(",12,", ",2.51731E+12,"), "was rounded"),
    "fraction": (JSON, lines().replace('"12"', "12.5"), "unreadable job, such as '12.5'"),
    "negative requests": (JSON, lines().replace("0.25", "-1"), "unreadable cpu"),
    "huge request": (JSON, lines().replace("0.25", "1e9"), "unreadable cpu"),
    "text for a request": (JSON, "\n" + lines().replace("0.25", '"x"'), "cpu, such as 'x'"),
    "no record": (JSON, lines().replace('{"cpus": 0.25}', "0.25"), "unreadable cpu"),
    "a record for a type": (JSON, lines().replace('"6"', '{"a": 6}'), "unknown state"),
    "huge id": (JSON, lines().replace('"12"', f'"{2**64}"'), "unreadable job"),
    "no type column": ("a.csv", FLAT.replace("type", "kind"), "no column `type`"),
    "two time columns": ("a.csv", FLAT.replace("priority", "TIME"), "both name `time`"),
    "another table": (JSON, '{"name": "x"}\n', "1 of 1 rows"),
    "an array": (JSON, json.dumps(RECORDS), "line 1: not a whole JSON object"),
    "late cut line": (JSON, lines() * 1000 + '{"time": "1', "line 2001: not a whole"),
    "deep nesting": (JSON, "[" * 10**5, "line 1: not a whole"),
    "endless line": (JSON + ".gz", " " * 3 * MAX_LINE_BYTES, "limit of 16 MiB"),
    "UTF-16": (PART, CSV_2011.encode("utf-16"), "not UTF-8"),
    "not Parquet": ("instance_events-0.parquet", "PAR1 oops", "not Parquet"),
    "no table": ("notes.csv", "a,b,c\n1,2,3\n", "neither a Borg table"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_is_refused_with_the_file_and_the_cause(tmp_path, case):
    name, text, cause = REFUSED[case]
    with pytest.raises(tl.InputError, match=cause) as refusal:
        ingested(tmp_path, name, text)
    assert name in str(refusal.value)


@pytest.mark.parametrize("time", [f'"{2**63 - 1}"', f'"{2**64 - 1}"', 2**64 - 1, float(2**63)])
def test_every_spelling_of_after_the_window(tmp_path, time):
    store = ingested(tmp_path, JSON, lines().replace('"602000000"', str(time)))
    assert store.sql("SELECT max(time) FROM task_events").iloc[0, 0] == AFTER_WINDOW


def test_parquet_with_a_damaged_column_name(tmp_path):
    content = pd.DataFrame({"time": [1]}).to_parquet().replace(b"time", b"t\xffme")
    with pytest.raises(tl.InputError, match="corrupt"):
        ingested(tmp_path, "instance_events-0.parquet", content)


BAD_ROW = {
    "no event": (PART, CSV_2011 + "603000000,,12,0,7,,u,1,9,0.25,0.5,0,0\n", "no event type"),
    "short row": (PART, CSV_2011 + "\n5,6\n", "do not have 13 fields .line 4"),
    "text for a time": ("a.csv", FLAT + "soon,0,12,0,9,0.25\n", "time, such as 'soon' .line 4"),
    "second header": ("a.csv", FLAT + FLAT.partition("\n")[0] + "\n", "unreadable time"),
    "negative amount": ("a.csv", FLAT + "1,0,12,0,9,-0.25\n", "unreadable cpu"),
    "no record": ("a.csv", FLAT.replace("0.25", "{'cpus': 0.25}") + "1,0,1,0,9,3\n", "cpu"),
    "negative time": (JSON, lines() + '{"time": "-1", "collection_id": "1"}\n', "unreadable time"),
    "broken line": (JSON, '{"time": \n' + lines(), "not a JSON object .row 1"),
    "an array": (JSON, lines() + "[1]\n", "not a JSON object .row 3"),
}


@pytest.mark.parametrize("case", BAD_ROW)
def test_a_single_bad_row_is_left_out_and_named(tmp_path, case):
    name, text, cause = BAD_ROW[case]
    with pytest.warns(tl.TraceWarning, match=f"1 of 3 rows.*{cause}"):
        store = ingested(tmp_path, name, text)
    assert rows_of(store) == ROWS and store.summary().dropped.tolist() == [1]


def test_a_machine_event_of_no_known_type_is_left_out(tmp_path):
    text = "".join(f'{{"time": "9", "type": "{code}", "machine_id": "1"}}\n' for code in (1, 0))
    store = ingested(tmp_path, "machine_events-000000000000.json", text)
    assert store.sql("SELECT event FROM machine_events").event.tolist() == ["ADD"]


def test_json_without_any_type_is_known_to_lack_it(tmp_path):
    store = ingested(tmp_path, JSON, lines().replace("type", "kind") * 50)
    assert "event" in facts_of(store, "task_events").missing_columns


def test_a_folder_that_spark_wrote(tmp_path):
    (folder := tmp_path / "task_events.csv").mkdir()
    for name, text in {
        "_SUCCESS": "",
        "part-00000-0a-c000.csv": CSV_2011,
        "part-00001-0a-c000.csv": "",
    }.items():
        (folder / name).write_text(text)
    assert rows_of(tl.ingest(folder, tmp_path / "store")) == ROWS


@pytest.mark.parametrize(("folder", "hour"), [("clusterdata_2019_c", 3), ("e", 10), ("cell-g", 15)])
def test_each_cell_of_2019_has_its_own_time_zone(tmp_path, folder, hour):
    """The trace opens at 07:00 UTC."""
    store = ingested(tmp_path, f"{folder}/{JSON}", lines())
    assert store.sql("SELECT hour_of_day FROM tasks").hour_of_day.tolist() == [hour]


def test_anonymise_holds_for_a_borg_file_too(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACE_LIB_SECRET", "key")
    (path := tmp_path / "job_events.csv").write_text(
        "time,job ID,event type,user,logical job name\n700000000,1,0,zebedee,quixotic\n"
    )
    jobs = tl.ingest(path, tmp_path / "store", anonymise=True).sql("FROM job_events")
    assert jobs.user[0].startswith("user-") and "quixotic" not in jobs.to_csv()


def test_parquet_saved_by_pandas_with_float_columns(tmp_path):
    frame = pd.json_normalize(map(json.loads, lines().splitlines())).astype(float)
    frame.assign(instance_index=None).to_parquet(tmp_path / "mine.parquet")
    assert rows_of(tl.ingest(tmp_path / "mine.parquet", tmp_path / "store")) == ROWS


@pytest.mark.parametrize(
    ("path", "cell", "table"),
    [
        ("clusterdata_2019_c/instance_usage-000000000012.parquet.gz", "c", "task_usage"),
        ("cell-b/json/collection_events-000000000000.json.gz", "b", "job_events"),
        ("instance_events/d/d_instance_events000000000003.json.gz", "d", "task_events"),
        ("mine/machine_events/000000000000.json", "mine", "machine_events"),
        ("anything/task_usage/part-00007-of-00500.csv.gz", "2011", "task_usage"),
    ],
)
def test_cell_and_table_come_from_names(tmp_path, path, cell, table):
    for name in (path, "task_constraints/part-00000-of-00500.csv.gz", "._instance_events-0.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [(source.cell, source.table) for source in find_sources([tmp_path])] == [(cell, table)]


def test_real_machines_are_equal_in_both_forms_and_never_counted_twice(reference, tmp_path):
    tables = []
    for form in ("json", "parquet"):
        source = reference / f"data/borg2019/machines-{form}"
        (tmp_path / "both").mkdir(exist_ok=True)
        shutil.copyfile(file := next(source.iterdir()), tmp_path / "both" / file.name)
        store = tl.ingest(source, tmp_path / form, cell="a")
        tables.append(store.sql("FROM machine_events ORDER BY ALL"))
    pd.testing.assert_frame_equal(*tables)
    assert tables[0].machine.nunique() == 10_001
    for store in ("json", "parquet", "new"):
        both = tl.ingest(tmp_path / "both", tmp_path / store, cell="a")
        assert both.summary().machine_events.tolist() == [len(tables[0])]


def test_real_flattened_files(reference, tmp_path):
    folder = reference / "data/borg2019/flattened"
    summary = (store := tl.ingest(folder, tmp_path)).summary()
    assert "alloc_set" in facts_of(store, "task_events").missing_columns
    for table, name in (("task_events", "instance"), ("job_events", "collection")):
        assert summary[table].tolist() == [len(pd.read_csv(folder / f"{name}-sample.csv"))]


def test_real_kaggle_files(reference, tmp_path):
    folder = reference / "data/borg2019/kaggle"
    store = tl.ingest(folder / "slice.csv", tmp_path / "store")
    assert facts_of(store, "task_events").sampled_rows
    clusters = pd.read_csv(folder / "slice.csv").cluster.astype(str).value_counts()
    assert store.summary().set_index("cell").task_events.to_dict() == clusters.to_dict()
    first = store.sql(
        "SELECT cell, event, cpu FROM task_events WHERE job = 94591244395 AND task = 144"
    )
    assert first.to_numpy().tolist() == [["7", "ENABLE", 0.020660400390625]]
    with pytest.raises(tl.InputError, match="rounded") as refusal:
        tl.ingest(folder / "spreadsheet-damaged.csv", tmp_path / "damaged")
    assert str(refusal.value).count("rounded") == 1


def test_real_usage_rows(reference, tmp_path):
    files = ["borg2011/task_usage_two_rows.csv", "borg2019/instance_usage_one_row.json"]
    store = tl.ingest([reference / "data" / name for name in files], tmp_path)
    rows = store.sql("SELECT task, cpu, memory, max_cpu FROM task_usage ORDER BY task")
    assert rows.iloc[[0, 2]].to_numpy().tolist() == [
        [0, 0.001562, 0.06787, 0.03967],
        [111, 0.008392333984375, 0.0094757080078125, 0.04791259765625],
    ]


@pytest.mark.parametrize(
    ("early", "late"),
    [
        (str, '"cpus": 0.5'),
        (str, '"resource_request.cpus": 0.5'),
        (str, '"resource_request_cpus": "0.5"'),
        (str, '"resource_request": {"cpus": 0.5}'),
        (str.upper, '"Resource Request": {"CPUs": 0.5}'),
    ],
)
def test_a_key_that_first_appears_late_is_read(tmp_path, early, late):
    record = early('{"time": "601000000", "collection_id": "12", "type": "0"')
    store = ingested(tmp_path, JSON, f"{record}}}\n" * 3000 + f"{record}, {late}}}\n")
    assert store.sql("SELECT count(cpu), sum(cpu) FROM task_events").iloc[0].tolist() == [1, 0.5]


def test_two_spellings_in_one_file_are_both_read(tmp_path):
    text = lines().replace('"resource_request": {"cpus": 0.25}', '"cpus": 0.25', 1)
    assert rows_of(ingested(tmp_path, JSON, text)) == ROWS


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_csv(path / "task_events.csv"),
        lambda frame, path: frame.to_parquet(path / "task_events.parquet"),
        lambda frame, path: frame.to_parquet(path / "mine.parquet"),
        lambda frame, path: frame.iloc[:, ::-1].to_csv(path / "mine.csv", index=False),
        lambda frame, path: frame.drop(columns="disk").to_csv(path / "mine.csv.gz"),
        lambda frame, path: frame.set_axis(range(13), axis=1).to_csv(path / "task_events.csv"),
    ],
)
def test_a_2011_table_saved_again_is_read_by_its_headings(tmp_path, save):
    save(pd.read_csv(io.StringIO(HEADER_2011 + CSV_2011)), tmp_path)
    store = tl.ingest(tmp_path, tmp_path / "store")
    assert rows_of(store) == ROWS
    assert store.sql("SELECT DISTINCT cell, user FROM task_events").iloc[0].tolist() == [
        "2011",
        "u",
    ]


def test_some_2011_columns_are_enough_and_the_lack_is_told(tmp_path):
    text = "time,job ID,task index,event type\n601000000,12,0,1\n"
    store = ingested(tmp_path, "mine.csv", text)
    assert {"priority", "user"} < set(facts_of(store, "task_events").missing_columns)
    assert store.sql("SELECT event FROM task_events").event.tolist() == ["SCHEDULE"]


@pytest.mark.parametrize("folder", ["plain", "no-limit"])
def test_damage_is_diagnosed_whatever_the_folder_is_called(tmp_path, folder):
    content = gzip.compress(lines().encode() * 200_000, 0).replace(b"601", b"6x1", 1)
    (tmp_path / folder).mkdir()
    (tmp_path / folder / f"{JSON}.gz").write_bytes(content)
    with pytest.raises(tl.InputError, match="the file is corrupt"):
        tl.ingest(tmp_path / folder, tmp_path / "store")


def test_another_spelling_is_read_after_many_pieces_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr("trace_lib.formats.json_text._BLOCKS_PER_PIECE", 1)
    start = '{"time": "601000000", "collection_id": "12", '
    early = start + '"type": "3", "resource_request": {"cpus": 0.25}}\n'
    late = start + '"event_type": "5", "cpus": 0.5}\n'
    store = ingested(tmp_path, JSON, early * 9000 + late + early * 9000 + late)
    counts = store.sql("SELECT event, cpu, count(*) FROM task_events GROUP BY ALL ORDER BY cpu")
    assert counts.to_numpy().tolist() == [["SCHEDULE", 0.25, 18000], ["FAIL", 0.5, 2]]
