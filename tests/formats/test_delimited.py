import pytest

import trace_lib as tl
from trace_lib.formats import delimited
from trace_lib.formats.borg_rows import csv_header
from trace_lib.formats.delimited import Header, line_blocks, read_fields, read_frame
from trace_lib.formats.format import Reading

TEXT = 'My title\n\na;b;c\n1;"two\nlines";3\n\n;;\n \n4; NA ;\n5;6\n7;8;9'


def saved(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return tmp_path / "a.csv"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("block_bytes", [18, 25, 1000])
def test_rows_and_misfits_know_their_lines(tmp_path, monkeypatch, ending, block_bytes):
    monkeypatch.setattr(
        delimited, "line_blocks", lambda path, **how: line_blocks(path, size=block_bytes, **how)
    )
    path = saved(tmp_path, TEXT.replace("\n", ending))
    header = csv_header(path)
    assert header == Header(3, ";", ["a", "b", "c"])
    parts = list(read_fields(Reading(path, None), header, {"a": 0, "c": 2}, misfits := []))
    assert [line for part in parts for line in part.lines] == [4, 9, 11]
    assert [cell for part in parts for cell in part["a"].to_pylist()] == ["1", "4", "7"]
    assert misfits == [(10, "5;6")]
    with pytest.raises(tl.InputError, match="line 10: 2 fields, where 3"):
        read_frame(path, header)


def test_a_frame_is_trimmed_text_by_line(tmp_path):
    path = saved(tmp_path, TEXT.replace("5;6\n", ""))
    frame = read_frame(path, csv_header(path))
    assert frame.loc[9].tolist() == ["4", "NA", ""]
    assert frame.index.tolist() == [4, 9, 10]


def test_without_quoting_a_quote_is_text(tmp_path):
    path = saved(tmp_path, '1|"a|b\n2|c"|d\n')
    assert read_frame(path, Header(0, "|", [""] * 3, quoted=False))[1].tolist() == ['"a', 'c"']


def test_a_header_alone_gives_no_rows(tmp_path):
    path = saved(tmp_path, "a,b,c")
    assert read_frame(path, csv_header(path)).empty
