"""The ways in which logs write one value. Each parser raises `ValueError` for other text."""

import re
from zoneinfo import ZoneInfo

from trace_lib.formats.fields import amount

GIB_PER_UNIT = {"B": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1.0, "TiB": 2**10, "PiB": 2**20}
_MOST_NODES = 10**6


def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def gibibytes(text: str, unit: str = "MiB") -> float:
    """Memory such as `62.50G`, in powers of 1024. A bare number is in `unit`."""
    if suffix := re.search(r" ?([KMGTP])(i?B)?$", text):
        text, unit = text[: suffix.start()], f"{suffix[1]}iB"
    elif text.endswith("B"):
        text, unit = text[:-1], "B"
    return amount(text) * GIB_PER_UNIT[unit]


def gres_gpus(text: str) -> float:
    """The GPUs of Slurm's generic resources, such as `gpu:a100:4(S:0-1),nic:1`."""
    entries = [entry.split(":") for entry in re.sub(r"\(.*?\)", "", text).split(",")]
    return sum(
        int(entry[-1]) if entry[-1].isdigit() else 1 for entry in entries if entry[0] == "gpu"
    )


def ranges_in(text: str) -> list[range]:
    """The numbers of `1-3,8,20-30:5`."""
    spans = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::(\d+))?)?", part) for part in text.split(",")]
    ranges = [range(int(s[1]), int(s[2] or s[1]) + 1, int(s[3] or 1)) for s in spans if s]
    if len(ranges) < len(spans) or not all(ranges):
        raise ValueError(text)
    return ranges


def node_names(node_list: str) -> list[str]:
    """The names in a list such as `n[01-02],gpu7`."""
    names: list[str] = []
    for entry in re.findall(r"(?:\[[^\]]*\]|[^,\[])+", node_list):
        stems = [""]
        for place, piece in enumerate(re.split(r"\[([^\]]*)\]", entry)):
            ends = _padded(piece, _MOST_NODES // len(stems)) if place % 2 else [piece]
            stems = [stem + end for stem in stems for end in ends]
        names += stems
    return names


def _padded(text: str, most: int) -> list[str]:
    """The numbers of `08-10,7` with their leading zeros, if there are at most `most`."""
    ranges, widths = ranges_in(text), (len(part.split("-")[0]) for part in text.split(","))
    if sum(map(len, ranges)) > most:
        raise ValueError(text)
    return [f"{n:0{width}}" for numbers, width in zip(ranges, widths, strict=True) for n in numbers]
