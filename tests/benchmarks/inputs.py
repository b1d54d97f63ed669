"""Large synthetic inputs, kept in the cache folder between runs."""

import json
import random

from isal import igzip

import trace_lib as tl
from trace_lib.files import cache_folder, replacing


def sample_shards(events):
    folder = cache_folder() / "benchmarks" / f"sample-{events}"
    if not (folder / "sample-b").exists():
        tl.write_sample(folder, events=events, seed=0)
    return folder


def state_changes(tasks):
    path = cache_folder() / "benchmarks" / f"synthetic-{tasks}" / "a_state_changes.json.gz"
    if not path.exists():
        rng = random.Random(0)
        levels = [0, 25, 103, 115, 119, 200, 360, 450]

        def task():
            ends = [rng.choice([4, 5, 7]) for _ in range(rng.choice([0, 0, 0, 1, 1, 4]))]
            return [[rng.randrange(10**9), [0, 1, 2, 3, 10, end]] for end in [*ends, 6]]

        val = {level: [task() for _ in range(tasks // len(levels))] for level in levels}
        text = json.dumps({"val": val, "non": dict.fromkeys(levels, 1000)})
        with replacing(path) as temporary:
            temporary.write_bytes(igzip.compress(text.encode()))
    return path
