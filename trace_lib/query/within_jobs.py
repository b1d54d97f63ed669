"""Refusing SQL that compares different jobs, whose result would depend on the store's buckets.

The check reads DuckDB's parse tree, and follows the columns that hold a job's id. Rows with such a
column are each made from one job alone, so whatever brings two of them together must match on it.
Rows without one, such as machines or a list of values, are the same in every bucket.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

from trace_lib.errors import InputError
from trace_lib.history.selection import BY_CHANCE
from trace_lib.history.views import SOURCE_OF_VIEW, views_read_by
from trace_lib.store.database import connect

Node = dict[str, Any]
# The known columns of some rows, in order: each one's name, and whether it holds their job's id.
# None is for an id that an outer join can leave empty, which is good only for matching.
Columns = list[tuple[str, bool | None]]
# The same for the names that an expression can use, such as "job" and "attempts.job".
Names = dict[str, bool | None]

_VIEWS: dict[str, Columns] = {
    view: [("job", True)] for view, source in SOURCE_OF_VIEW.items() if source != "machine_events"
}


def check_within_jobs(rows: str, expressions: Iterable[str]) -> None:
    """Raise `InputError` unless each row, and each expression on it, depends on one job alone."""
    values = "".join(f", ({expression}\n)" for expression in expressions)
    with connect() as connection:
        query = f"SELECT job {values} FROM ({rows}\n)"
        [(text,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(text.lower())
    if tree["error"]:
        raise InputError(f"The question is not valid SQL: {json.loads(text)['error_message']}.")
    for node in _nodes(tree, into_subqueries=True):
        if node.get("sample") or node.get("function_name") in BY_CHANCE:
            raise InputError(
                "A SAMPLE or random() would give other rows in each part of the store, and each "
                "time that it is read. For a tenth of the jobs, select hash(job) % 10 = 0."
            )
    columns = _query(tree["statements"][0]["node"], _VIEWS, {})
    if _VIEWS.keys() & views_read_by(query) and not columns[0][1]:
        _refuse("its column job is not that of a view")


def _refuse(what: str) -> NoReturn:
    raise InputError(
        f"A question sees some whole jobs at a time, so it cannot compare different jobs, but "
        f"{what}. That would give another result in each part of the store. Use Store.sql for such "
        "a query, or find the number with it first and write that into the question."
    )


def _query(node: Node, tables: Mapping[str, Columns], outer: Names) -> Columns:
    """The columns of a query. `outer` are the names of the queries around it."""
    for entry in node["cte_map"]["map"]:
        named = entry["value"]
        definition = named.get("query_node") or named["query"]["node"]  # DuckDB 2.0, or 1.5
        columns = _renamed(_query(definition, tables, outer), named["aliases"])
        tables = {**tables, entry["key"]: columns}
    columns = (_select if node["type"] == "select_node" else _union)(node, tables, outer)
    if _has_id(columns) and any("limit" in modifier["type"] for modifier in node["modifiers"]):
        _refuse("it has a LIMIT")
    return columns


def _select(node: Node, tables: Mapping[str, Columns], outer: Names) -> Columns:
    equal = _equalities(node["where_clause"])
    own = _source(node["from_table"], tables, outer, equal)
    # Only a name with its table in front is sure to be of an outer query.
    hidden = {name.partition(".")[0] for name in own}
    outer = {n: is_id for n, is_id in outer.items() if "." in n and n.split(".")[0] not in hidden}
    expressions = {part: node[part] for part in node.keys() - {"from_table", "cte_map"}}
    _check_subqueries(expressions, tables, outer | own)
    columns = [column for item in node["select_list"] for column in _selected(item, own)]
    if not any(own.values()) or _is_matched(equal, own, outer):
        # To an outer row, the rows of its own job are as good as a list of values.
        return [(name, False) for name, _ in columns]
    if not _has_id(columns):
        _refuse("it has a SELECT that neither keeps the column job nor matches an outer one")
    for what, keys in _groupings(expressions):
        if not any(own.get(_name(key)) for key in keys):
            _refuse(f"job is not in its {what}")
    return columns


def _union(node: Node, tables: Mapping[str, Columns], outer: Names) -> Columns:
    first, *others = node.get("children") or (node["left"], node["right"])
    columns = _query(first, tables, outer)
    if node["type"] == "recursive_cte_node":
        tables = {**tables, node["cte_name"]: _renamed(columns, node["aliases"])}
    for other in (_query(other, tables, outer) for other in others):
        if node.get("setop_type") == "union_by_name":
            other = [(name, (name, True) in other) for name, _ in columns] + other
        both = [(name, a and b) for (name, a), (_, b) in zip(columns, other, strict=False)]
        if (_has_id(columns) or _has_id(other)) and not _has_id(both):
            _refuse("job is not the same column on each side of its UNION, INTERSECT or EXCEPT")
        columns = both
    return columns


def _source(
    node: Node, tables: Mapping[str, Columns], outer: Names, equal: list[tuple[str, str]]
) -> Names:
    """The names that a FROM clause gives. `equal` are the pairs that its WHERE holds equal."""
    kind, columns = node["type"], []
    if kind == "join":
        return _join(node, tables, outer, equal)
    if kind == "base_table":
        columns = tables.get(node["table_name"], [])
    elif kind == "subquery":
        columns = _query(node["subquery"]["node"], tables, outer)
    elif kind == "pivot":
        source = _source(node["source"], tables, outer, [])
        columns = [(name, is_id) for name, is_id in source.items() if "." not in name]
        if node["groups"] and not any(dict(columns).get(name) for name in node["groups"]):
            _refuse("job is not in the GROUP BY of its PIVOT")
    elif kind == "show_ref" or node.get("function", {}).get("function_name", "").startswith(
        "query"
    ):
        _refuse("it reads rows that cannot be checked")
    else:
        _check_subqueries(node, tables, outer)
    table = node["alias"] or node.get("table_name", "unnamed_subquery")
    # The table's name hides an outer one, even if none of its columns is known.
    names: Names = {f"{table}.": False}
    for name, is_id in _renamed(columns, node.get("column_name_alias", [])):
        unique = f"{name}_1" if name in names else name
        names[unique] = names[f"{table}.{unique}"] = is_id
    return names


def _join(
    node: Node, tables: Mapping[str, Columns], outer: Names, equal: list[tuple[str, str]]
) -> Names:
    left = _source(node["left"], tables, outer, equal)
    right = _source(node["right"], tables, outer | left, [])
    names = left | {name: is_id for name, is_id in right.items() if name not in left}
    _check_subqueries(node["condition"], tables, outer | names)
    how = node["join_type"]
    if node["ref_type"] in ("asof", "nearest", "positional"):  # the match is chosen among many
        how = "left" if how == "inner" and node["ref_type"] != "positional" else "full"
    shared = node["using_columns"] or list(left if node["ref_type"] == "natural" else [])
    pairs = [*_equalities(node["condition"]), *((name, name) for name in shared)]
    is_matched = _is_matched(pairs + equal * (how == "inner"), left, right)
    if any(left.values()) and any(right.values()) and not is_matched:
        _refuse("it has a join that does not match job with job")
    # A side that can go without a match does not say whose row it is.
    sure = {"inner": names, "right": right, "full": {}}.get(how, left)
    found = {name: is_id and (sure.get(name) or None) for name, is_id in names.items()}
    for name in shared:
        a, b = left.get(name, False), right.get(name, False)
        found[name] = {"inner": a or b, "right": b, "full": a and b}.get(how, a)
    if any(names.values()) and not any(found.values()):
        _refuse("it has a join whose rows need not belong to a job")
    return found


def _check_subqueries(expressions: Any, tables: Mapping[str, Columns], names: Names) -> None:
    """A subquery can read jobs if it matches an outer `job`, or is that of `job IN (...)`."""
    for node in _nodes(expressions):
        if node.get("class") == "subquery":
            columns = _query(node["subquery"]["node"], tables, names)
            sought = _members(node["child"]) if node["comparison_type"] == "compare_equal" else []
            pairs = zip(sought, columns, strict=False)
            if _has_id(columns) and not any(
                names.get(name) and is_id for name, (_, is_id) in pairs
            ):
                _refuse("it has a subquery that does not match job with job")


def _groupings(expressions: Any) -> Iterator[tuple[str, list[Node]]]:
    """The keys by which rows are brought together, where the result could still have a `job`."""
    for node in _nodes(expressions):
        if node.get("class") == "window":
            yield "window's PARTITION BY", node["partitions"]
        if node.get("distinct_on_targets"):
            yield "DISTINCT ON", node["distinct_on_targets"]
        if len(node.get("group_sets", [])) > 1:
            for places in node["group_sets"]:
                yield (
                    "grouping sets, or not in each",
                    [node["group_expressions"][n] for n in places],
                )


def _selected(item: Node, names: Names) -> Columns:
    """The columns that one item of a SELECT gives."""
    if item["class"] != "star":
        return [(item["alias"] or _name(item).split(".")[-1], names.get(_name(item), False))]
    if item["expr"]:  # COLUMNS with a pattern, which may give any columns
        return []
    dropped = {*item["exclude_list"]}
    for entry in item["qualified_exclude_list"]:
        column = entry["column"]
        dropped.add(f"{entry['table']}.{column}")
        kept = [names[n] for n in names if n.endswith(f".{column}") and n not in dropped]
        names = names | {column: kept[0] if kept else False}
    renamed = {entry["key"]["column"]: entry["value"] for entry in item["rename_list"]}
    changed = {*renamed.values(), *(entry["key"] for entry in item["replace_list"])}
    return [
        (renamed.get(column, column), column not in changed and is_id)
        for name, is_id in names.items()
        for table, _, column in [name.rpartition(".")]
        if column and table == item["relation_name"] and not dropped & {name, column}
    ]


def _equalities(condition: Node | None) -> list[tuple[str, str]]:
    """The pairs of columns that are equal wherever a condition holds."""
    if condition and condition["type"] == "conjunction_and":
        return [pair for part in condition["children"] for pair in _equalities(part)]
    if condition and condition["type"] == "compare_equal":
        return list(zip(_members(condition["left"]), _members(condition["right"]), strict=False))
    return []


def _members(node: Node) -> list[str]:
    """The name of a column, or the names in a tuple such as (job, task)."""
    if node.get("function_name") != "row":
        return [_name(node)]
    return [
        _name(part.get("expression", part)) for part in node.get("arguments") or node["children"]
    ]


def _name(node: Node) -> str:
    return ".".join(node.get("column_names", []))


def _is_matched(pairs: list[tuple[str, str]], one: Names, other: Names) -> bool:
    ids, others = ({name for name in side if side[name] is not False} for side in (one, other))
    return any((a in ids and b in others) or (b in ids and a in others) for a, b in pairs)


def _has_id(columns: Columns) -> bool:
    return any(is_id for _, is_id in columns)


def _renamed(columns: Columns, aliases: list[str]) -> Columns:
    ids = [is_id for _, is_id in columns] + [False] * len(aliases)
    return [*zip(aliases, ids, strict=False), *columns[len(aliases) :]]


def _nodes(tree: Any, into_subqueries: bool = False) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = [part for key, part in tree.items() if into_subqueries or key != "subquery"]
    for part in tree if isinstance(tree, list) else []:
        yield from _nodes(part, into_subqueries)
