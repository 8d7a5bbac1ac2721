import pytest

from tidegate.errors import ConfigError
from tidegate.sources.sql.bigquery import BigQuery
from tidegate.sources.sql.databricks import Databricks
from tidegate.sources.sql.postgres import Postgres
from tidegate.sources.sql.snowflake import Snowflake
from tidegate.values.columns import Column, find_column
from tidegate.values.sql_text import enclosed

TABLES = {
    "folded down": (Postgres, "Shop.Orders", '"shop"."orders"'),
    "folded up": (Snowflake, 'db.shop."Orders"', '"DB"."SHOP"."Orders"'),
    "a quoted dot": (Postgres, '"a.b"."c""d"', '"a.b"."c""d"'),
    "SQL stays a name": (Postgres, "t; drop table t --", '"t; drop table t --"'),
    "backticks": (Databricks, "main.`a``b`", "`main`.`a``b`"),
    "one pair of backticks": (BigQuery, "`my-project.shop.orders`", "`my-project.shop.orders`"),
    "the bq tool's colon": (BigQuery, "acme:shop.events_*", "`acme.shop.events_*`"),
    "a domain": (BigQuery, "example.com:acme.shop.t", "`example.com:acme.shop.t`"),
}
NOT_TABLES = {
    "an open quote": (Postgres, 't" where 1=1 --'),
    "an empty part": (Postgres, "shop..orders"),
    "four parts": (Snowflake, "a.b.c.d"),
    "a line break": (Postgres, "a\nb"),
    "a file": (Databricks, "csv.`/data/people`"),
    "no dataset": (BigQuery, "orders"),
    "SQL": (BigQuery, "shop.t`; drop table shop.t --"),
}
ENDINGS = {
    "SELECT 1": "(SELECT 1)",
    "SELECT 1 ;;": "(SELECT 1)",
    "SELECT 1 -- one;": "(SELECT 1 -- one;\n)",
    "SELECT 1; -- that's it": "(SELECT 1)",
    "SELECT 1 -- one\n; /* done */": "(SELECT 1 -- one\n)",
    "SELECT ';'": "(SELECT ';')",
    "SELECT '; --'": "(SELECT '; --'\n)",
    r"SELECT 'it\'s; --'": "(SELECT 'it\\'s; --'\n)",
}


@pytest.mark.parametrize(("engine", "table", "sql"), TABLES.values(), ids=TABLES)
def test_a_tables_name_is_quoted(engine, table, sql):
    assert engine.dialect.table(table) == sql


@pytest.mark.parametrize(("engine", "table"), NOT_TABLES.values(), ids=NOT_TABLES)
def test_what_is_no_name_is_refused(engine, table):
    with pytest.raises(ConfigError, match="For SQL, use query"):
        engine.dialect.table(table)


@pytest.mark.parametrize(("sql", "expected"), ENDINGS.items())
def test_the_authors_sql_may_end_anyhow(sql, expected):
    assert enclosed(sql) == expected


def test_letter_case_decides_only_between_twins():
    columns = [Column("id", "text"), Column("ID", "text"), Column("Name", "text")]
    assert find_column(columns, "ID", "dimensions") is columns[1]
    assert find_column(columns, "name", "dimensions") is columns[2]
    with pytest.raises(ConfigError, match="'id' and 'ID'"):
        find_column(columns, "Id", "dimensions")
