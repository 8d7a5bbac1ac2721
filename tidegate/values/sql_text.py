"""Puts users' text into SQL."""

import re

_TOKEN = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'[^']*'|"[^"]*"|`[^`]*`|\S""", re.DOTALL)


def enclosed(sql: str) -> str:
    """Put the author's SQL in parentheses, whatever semicolon or comment ends it."""
    if re.search(r"""\\['"]""", sql):
        # Engines disagree on where such a string ends, so nothing here can be taken for a comment.
        sql = sql.rstrip("; \t\r\n")
    else:
        tokens = [token for token in _TOKEN.finditer(sql) if not token["comment"]]
        while tokens and tokens[-1][0] == ";":
            sql = sql[: tokens.pop().start()].rstrip()
    return f"({sql}\n)" if re.search("--|#|//", sql) else f"({sql})"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
