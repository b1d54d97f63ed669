import gzip
import random

import pytest

import trace_lib as tl
from trace_lib.formats.delimited import line_at, line_blocks

LINES = b"".join(b'{"n": %d}\n' % n for n in range(500))


def test_one_document_with_a_byte_order_mark(tmp_path):
    path = tmp_path / "a.json.gz"
    path.write_bytes(gzip.compress('\ufeff{"é": [1, 2]}'.encode()))
    assert tl.read_json(path) == {"é": [1, 2]}
    with pytest.raises(tl.InputError, match=r"a\.json\.gz: unexpected content"):
        tl.read_json(path, type=dict[str, str])


def test_lines_come_in_batches(tmp_path):
    path = tmp_path / "a.json.gz"
    path.write_bytes(gzip.compress(LINES.replace(b"\n", b"\r\n\r\n")))
    batches = list(tl.read_json_lines(path, batch_size=200))
    assert [len(batch) for batch in batches] == [200, 200, 100]
    assert batches[2][-1] == {"n": 499}
    with pytest.raises(tl.InputError, match="use read_json_lines"):
        tl.read_json(path)


def test_no_damage_goes_unnoticed_and_no_batch_of_a_damaged_file_is_given(tmp_path):
    whole, path, rng = gzip.compress(LINES), tmp_path / "a.json.gz", random.Random(0)
    damaged = [whole[:length] for length in (0, 5, len(whole) // 2, len(whole) - 1)]
    for _ in range(100):
        flipped = bytearray(whole)
        flipped[rng.choice([*range(10, len(whole) - 9), -1, -5])] ^= 1 << rng.randrange(8)
        damaged.append(flipped)
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(tl.InputError, match=r"a\.json\.gz: the file is (empty|cut|corrupt)"):
            tl.read_json_lines(path, batch_size=1)


@pytest.mark.parametrize("line", [b"{oops", b"[" * 100_000, b'"\xff"'])
def test_a_malformed_line_is_named(tmp_path, line):
    (tmp_path / "a.json").write_bytes(LINES + line)
    with pytest.raises(tl.InputError, match="line 501: malformed"):
        list(tl.read_json_lines(tmp_path / "a.json"))


@pytest.mark.parametrize("size", [1, 3, 4, 7, 100])
def test_blocks_keep_lines_and_quoted_fields_whole(tmp_path, size):
    text = b'a,"b\nc"\nd,e\n"f\n\ng",h\ni'
    (tmp_path / "a.csv").write_bytes(text)
    blocks = list(line_blocks(tmp_path / "a.csv", size=size, quoted=True))
    assert b"".join(block for _, block in blocks) == text
    for offset, block in blocks:
        assert block.count(b'"') % 2 == 0
        assert text.split(b"\n")[line_at(tmp_path / "a.csv", offset) - 1] == block.split(b"\n")[0]
