"""Instances as JSON or YAML files, plain or compressed."""

import json
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from xopen import xopen

from trace_lib.errors import InputError, errors_at
from trace_lib.files import PathLike, open_text, replacing
from trace_lib.moldable.instance import Instance, check_size, checked_times, number

MAX_CHARACTERS = 250_000_000
MAX_NESTING = 50

_COMPRESSION: dict[str, Any] = {".gz": "gz", ".bz2": "bz2", ".xz": "xz"}
_PLAIN_TAGS = {None} | {f"tag:yaml.org,2002:{tag}" for tag in ("float", "int", "map", "seq", "str")}
_SHAPE = '{"meta": {"n": 1, "m": 2, "k": 1}, "cpudata": {"t1": [8, 5]}, "gpudata": {"t1": 3}}'


def read_instance(path: PathLike) -> Instance:
    """Read a JSON or YAML instance, plain or compressed with gzip, bz2 or xz.

    `meta` gives n tasks, m cores and k GPUs; `cpudata` maps t1 ... tn to their m times, and
    `gpudata`, which k = 0 makes optional, to their GPU time. Keys may be in any letter case.

    Parameters
    ----------
    path
        The file.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> moldable.write_instance(moldable.Instance([[4, 3], [4, 3]], gpus=0), "two.json")
    >>> moldable.read_instance("two.json").cores
    2
    """
    with open_text(path) as stream:
        text = stream.read(MAX_CHARACTERS + 1)
    with errors_at(path):
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"The file is longer than the limit of {MAX_CHARACTERS:,} characters.")
        return _instance(_parse(text), Path(path).name)


def write_instance(instance: Instance, path: PathLike) -> None:
    """Write JSON that reads back exactly, compressed if `path` ends in .gz, .bz2 or .xz.

    YAML parsers read it too. `meta.origin` records that an instance is synthetic.

    Parameters
    ----------
    instance, path
        The tasks and the machine, and the file to write.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> instance = moldable.Instance([[4, 3], [4, 3]], gpus=0)
    >>> moldable.write_instance(instance, "two.json.gz")
    """
    names = [f"t{task}" for task in range(1, instance.tasks + 1)]
    meta = {"n": instance.tasks, "m": instance.cores, "k": instance.gpus, "origin": instance.origin}
    cpu_times = dict(zip(names, instance.cpu_times.tolist(), strict=True))
    document = {"meta": meta, "cpudata": {"nb_p": list(range(1, instance.cores + 1)), **cpu_times}}
    if instance.gpu_times is not None:
        document["gpudata"] = dict(zip(names, instance.gpu_times.tolist(), strict=True))
    text = json.dumps(document) + "\n"
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: not written, as it passes {MAX_CHARACTERS:,} characters.")
    compression = _COMPRESSION.get(Path(path).suffix.lower())
    with replacing(path) as temporary, xopen(temporary, "wb", format=compression, threads=0) as out:
        out.write(text.encode())


class _TextLoader(yaml.CBaseLoader):
    """Builds only mappings, lists and text. YAML's own typing takes 1e3 for text and 010 for 8."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        pairs = [[self.construct_object(part, deep=True) for part in pair] for pair in node.value]
        return _mapping(pairs)


def _parse(text: str) -> object:
    # A file named .in may hold either, and the JSON parser is by far the faster.
    with suppress(RecursionError, json.JSONDecodeError):
        return json.loads(text, object_pairs_hook=_mapping, parse_int=float)
    try:
        _check_yaml(text)
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, UnicodeDecodeError) as error:  # a tag's %-escapes may not be UTF-8
        fault = str(error).splitlines()[0]
        if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
            fault = f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}"
        raise InputError(
            f"The file is neither JSON nor YAML ({fault}). Check that it is whole UTF-8 text, "
            "that commas separate the values, and that any title line starts with #."
        ) from None


def _check_yaml(text: str) -> None:
    # Events come one at a time, whereas loading recurses in C and would overflow the stack.
    depth = 0
    for event in yaml.parse(text, _TextLoader):
        if (tag := getattr(event, "tag", None)) not in _PLAIN_TAGS:
            raise InputError(f"The YAML tag {tag!r:.80} is not allowed. Write plain numbers.")
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise InputError(f"Lists are nested too deeply. The limit is {MAX_NESTING} levels.")


def _mapping(pairs: Iterable[Any]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise InputError(f"The key {reprlib.repr(key)} is not a name.")
        if (name := key.strip().lower()) in mapping:
            raise InputError(f"The key {reprlib.repr(key)} is given twice. Remove one.")
        mapping[name] = value
    return mapping


def _instance(document: Any, name: str) -> Instance:
    meta = _section(document, "meta")
    tasks, cores, gpus = (_count(meta, key) for key in "nmk")
    check_size(tasks, cores, gpus)
    cpu_times = checked_times(_by_task(document, "cpudata", tasks), cores, "CPU")
    has_gpu_times = gpus or (isinstance(document.get("gpudata"), dict) and document["gpudata"])
    gpu_times = _by_task(document, "gpudata", tasks) if has_gpu_times else None
    origin = "synthetic" if str(meta.get("origin")).lower() == "synthetic" else "real"
    return Instance(cpu_times, gpu_times, gpus=gpus, name=name, origin=origin)


def _section(document: object, name: str) -> dict[str, Any]:
    section = document.get(name) if isinstance(document, dict) else None
    if not isinstance(section, dict):
        found = reprlib.repr(list(document) if isinstance(document, dict) else document)
        raise InputError(
            f"No mapping named {name!r} at the top, which holds {found}. A title or comment must "
            f"start with #, and an instance looks like {_SHAPE}"
        )
    return section


def _count(meta: dict[str, Any], key: str) -> int:
    given = meta.get(key)
    count = number(given[0] if isinstance(given, list) and len(given) == 1 else given)  # as in R
    if not count.is_integer():
        raise InputError(f"meta needs a whole number {key}: n tasks, m cores and k GPUs.")
    return int(count)


def _by_task(document: object, name: str, tasks: int) -> list[Any]:
    section, keys = _section(document, name), [f"t{task}" for task in range(1, tasks + 1)]
    for key in sorted((section.keys() - {"nb_p"}) ^ set(keys)):
        raise InputError(
            f"{name} {'has' if key in section else 'lacks'} {reprlib.repr(key)}, but meta says "
            f"that the tasks are t1 to t{tasks}."
        )
    return [section[key] for key in keys]
