import bz2
import contextlib
import gzip
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_lib import InputError
from trace_lib.moldable import generate_instance, instance_files, read_instance, write_instance

JSON = (
    '{"meta": {"n": 2, "m": 2, "k": 1},\n'
    '"cpudata": {"nb_p": [1, 2], "t2": [10, 6], "t1": [8, 5.5]},\n'
    '"gpudata": {"t1": 3, "t2": 4}}\n'
)
YAML = """\
meta: {n: 2, m: 2, k: 1}
cpudata:
  t1: [8, 5.5]
  t2:
    - 10
    - 6
gpudata:
  t1: 3
  t2: 4
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="problem.in"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_instance(tmp_path / name)

    return read


@pytest.mark.parametrize(
    "content",
    [
        JSON,
        YAML,
        *(f"\ufeff{text}" for text in (JSON, YAML)),
        *(text.replace("\n", "\r\n\r\n") for text in (JSON, YAML)),
        *(text.upper() for text in (JSON, YAML)),
        *(f"# My instance\n{text}" for text in (JSON, YAML)),
        *(text.replace("10", "1e1") for text in (JSON, YAML)),
        *(module.compress(JSON.encode()) for module in (gzip, bz2, lzma)),
        YAML.replace("10", "010"),
        YAML.replace("t1: 3", "t1: !!float 3"),
        JSON.replace('"', ""),
        JSON.replace("5.5]", "5.5,]"),
        JSON.replace("5.5", '"5.5"'),
        JSON.replace('"n": 2', '"n": [2]').replace('"t1": 3', '"t1": [3]'),
    ],
    ids=lambda content: "",
)
def test_files_as_they_come(read, content):
    instance = read(content)
    assert instance.cpu_times.tolist() == [[8, 5.5], [10, 6]]
    assert (instance.gpu_times.tolist(), instance.gpus) == ([3, 4], 1)


@pytest.mark.parametrize("gpudata", ["", ", gpudata: {}", ", gpudata: []", ", gpudata: null"])
def test_one_core_and_no_gpu(read, gpudata):
    instance = read(f"{{meta: {{n: 2, m: 1, k: 0}}, cpudata: {{t1: 8, t2: [9]}}{gpudata}}}")
    assert (instance.cpu_times.tolist(), instance.gpu_times) == ([[8], [9]], None)


@pytest.mark.parametrize("time", ["0", "-6", "NaN", ".inf", "1e999", "true", "null", "six", "1:30"])
@pytest.mark.parametrize("text", [JSON, YAML], ids=["json", "yaml"])
def test_a_bad_time_names_the_file_and_the_task(read, text, time):
    with pytest.raises(InputError, match=r"problem\.in: Task t2: CPU time number 2"):
        read(text.replace("6", time))
    with pytest.raises(InputError, match="Task t2: GPU time"):
        read(text.replace("4", time))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSON.replace('"n": 2', '"n": 3'), "cpudata lacks 't3'"),
        (JSON.replace(', "t2": 4', ""), "gpudata lacks 't2'"),
        (JSON.replace('"n": 2', '"n": 1'), "cpudata has 't2'"),
        (JSON.replace('"m": 2', '"m": 3'), "t1 needs 3 CPU times"),
        (JSON.replace('"t2": 4', '"T1": 4'), "'T1' is given twice"),
        (YAML + "  t2: 5\n", "'t2' is given twice"),
        (YAML.replace("5.5", "5,5"), "t1 needs 2 CPU times"),
        (YAML.replace("8, ", "8; "), "t1 needs 2.*commas"),
        (JSON.replace(",", ";"), "neither JSON.*line 1.*commas"),
        ("My instance\n" + YAML, "title line"),
        ("My instance\n" + JSON, "title line"),
        (JSON[:60], "neither JSON"),
        (JSON.replace('"k": 1', '"k": -1'), "number of GPUs"),
        (JSON.replace('"k": 1', '"k": true'), "whole number k"),
        (JSON.replace('"m": 2', '"m": 2.5'), "whole number m"),
        (JSON.replace('"n": 2', '"n": 1e12'), "limit is 1,000,000"),
        (JSON.replace(', "k": 1', ""), "whole number k"),
        (JSON.replace("gpudata", "gpu"), "No mapping named 'gpudata'"),
        ("[1, 2]", "No mapping named 'meta'"),
        ("", "empty"),
        (JSON.encode("utf-16"), "UTF-8"),
        (bz2.compress(JSON.encode())[:-9], "cut short"),
        ("[" * 200_000, "nest"),
        ("a: " + "[" * 200_000, "nest"),
        ("a: " + "[" * 60 + "]" * 60, "limit is 50 levels"),
        ("a: &a [*a]", "recursive"),
        ("? [1]\n: 2", "not a name"),
        ("a: \0", "neither JSON"),
        ("a: !%ed%a0%80 1", "neither JSON"),
        ("// mine\n" + JSON.replace("\n", ""), "comment must start with #|title line"),
    ],
    ids=lambda value: "",
)
def test_a_bad_file_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_yaml_builds_no_objects(read, tmp_path):
    with pytest.raises(InputError, match=r"tag .* is not allowed"):
        read(f"{YAML}note: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


def test_yaml_aliases_are_not_expanded(read):
    doubling = "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))
    with pytest.raises(InputError, match="t2 needs 1 GPU time") as error:
        read("a0: &a0 [1, 1]\n" + doubling + YAML.replace("4", "*a60"))
    assert len(str(error.value)) < 1000


def test_a_file_past_the_limit(read, monkeypatch, tmp_path):
    monkeypatch.setattr(instance_files, "MAX_CHARACTERS", 100)
    with pytest.raises(InputError, match="limit of 100 characters"):
        read(JSON)
    with pytest.raises(InputError, match="not written"):
        write_instance(generate_instance(9, 9, 1), tmp_path / "large.in")


@pytest.mark.parametrize(
    ("suffix", "magic"), [("", b"{"), (".gz", b"\x1f\x8b"), (".bz2", b"BZh"), (".xz", b"\xfd7z")]
)
def test_a_written_instance_reads_back_exactly(tmp_path, suffix, magic):
    instance, path = generate_instance(5, 3, 2, seed=4), tmp_path / f"problem.in{suffix}"
    write_instance(instance, path)
    back = read_instance(path)
    assert path.read_bytes().startswith(magic)
    assert back.cpu_times.tolist() == instance.cpu_times.tolist()
    assert back.gpu_times.tolist() == instance.gpu_times.tolist()
    assert (back.gpus, back.origin) == (2, "synthetic")


@settings(max_examples=300)
@given(st.sampled_from([JSON, YAML]), st.integers(0, 130), st.integers(0, 4), st.data())
def test_damage_gives_an_instance_or_an_input_error(tmp_path_factory, text, at, cut, data):
    path = tmp_path_factory.getbasetemp() / "damaged.in"
    noise = data.draw(st.text("[]{}:,-&*!?|#'\"\\ \n\t.0e9t", max_size=4))
    path.write_text(text[:at] + noise + text[at + cut :])
    with contextlib.suppress(InputError):
        assert (read_instance(path).cpu_times > 0).all()
