"""What can be told of a user's SQL from its words. Where in doubt, each answer is the safe one."""

import re
from collections.abc import Iterable
from itertools import pairwise

from trace_lib.errors import InputError, check_choice

_QUOTED = r"'[^']*'"
# Texts and comments match without a token.
_TOKEN = re.compile(rf"""{_QUOTED}|--.*|/\*[\s\S]*?\*/|("[^"]*"|\w+|!=|<>|\S)""")
_OTHER_CLAUSES = {"select", "where", "group", "having", "window", "qualify", "order", ";"}
_BY_CHANCE = re.compile(r"\b(random|uuid\w*|gen_random_uuid) \(|\b(using sample|tablesample)\b")
_ONE_VIEW = re.compile(r"(select (\*|job)( , .*)? )?from \w+( where .*)?")
_ACROSS_ROWS = {
    *("over", "group", "having", "qualify", "limit", "offset", "fetch"),
    *("union", "except", "intersect", "table", "pivot", "unpivot", "summarize"),
}
_OUTSIDE = re.compile(
    r"\b(read_\w+|\w+_scan|glob|query\w*|now|today|\w*current_\w+)\b|\.(\wsv|parquet|\w*json|\w*db)",
    re.IGNORECASE,
)


def words_of(sql: str) -> list[str]:
    """The names and operators in lower case, without quoted text and comments."""
    words = " ".join(token.strip('"') for token in _TOKEN.findall(sql.lower()) if token)
    return words.replace("distinct from", "distinct_from").split()


def tables_read_by(sql: str) -> list[str]:
    """The names in a query's FROM clauses. A column or a text of such a name is none."""
    words = words_of(sql)
    names, in_from = [], [False]  # at each depth of brackets
    for word, after in pairwise(words):
        if word in ("(", "["):
            in_from.append(False)
        elif word in (")", "]"):
            in_from = in_from[:-1] or [False]
        elif word in _OTHER_CLAUSES:
            in_from[-1] = False
        elif word in ("from", "join") or (word == "," and in_from[-1]):
            in_from[-1] = True
            names.append(after)
    return list(dict.fromkeys(names))


def is_row_wise(rows: str, values: Iterable[str]) -> bool:
    """Whether a query, and some values of its rows, only filter one view and add columns to it."""
    words = words_of("\n".join([rows, *values]))
    is_one_query = words.count("from") == 1 and not _ACROSS_ROWS & {*words}
    return is_one_query and bool(_ONE_VIEW.fullmatch(" ".join(words_of(rows))))


def reads_outside(sql: str) -> bool:
    """Whether it may read a file or the time of day, so that its answer can change."""
    return bool(_OUTSIDE.search(sql))


def check_repeatable(sql: str) -> None:
    if _BY_CHANCE.search(" ".join(words_of(sql))):
        raise InputError(
            f"{sql!r:.80} would choose other rows each time that a table reads it. For a tenth "
            "of the jobs, select hash(job) % 10 = 0."
        )


def check_texts(sql: str, column: str, choices: Iterable[str]) -> None:
    """Refuse a comparison of a column with a text that it never holds, which would give a zero."""
    if not re.search(rf"\bas\s+{column}\b", sql, re.IGNORECASE):
        comparison = rf"\b{column}\s*(?:=+|!=|<>|(?:not\s+)?in\b)\s*({_QUOTED}|[(\[][^)\]]*)"
        for text in re.findall(_QUOTED, " ".join(re.findall(comparison, sql, re.IGNORECASE))):
            check_choice(column, text.strip("'"), dict.fromkeys(choices))
