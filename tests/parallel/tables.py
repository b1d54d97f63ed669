"""Every table of a trace, made on one engine from start to end."""

import warnings
from contextlib import suppress

import pandas as pd

from trace_lib import MissingDataError, TraceWarning, borg, ingest


def all_tables(sources, folder, engine):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TraceWarning)  # seven hours are a part of the trace
        store = ingest(sources, folder, buckets=2, engine=engine)
        tables = {"summary": store.summary()}
        for name, table in borg.TABLES.items():
            with suppress(MissingDataError):
                tables[name] = table(store, engine=engine)
    return tables


def assert_equal_tables(found, expected):
    assert found.keys() == expected.keys() >= {"slowdown", "locality"}
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name], table, check_exact=True, obj=name)
