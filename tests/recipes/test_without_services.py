"""The recipes that need no service, from an install of the wheel and from one of a git URL."""

import ast
import re
import shlex

import duckdb
import pytest

from tests.pipelines import installs
from tests.recipes import shop
from tests.recipes.harness import RECIPES, following


@pytest.fixture(params=["wheel", pytest.param("git", marks=pytest.mark.install)])
def programs(request, tmp_path_factory):
    install = installs.git_install if request.param == "git" else installs.clean_install
    return install(tmp_path_factory).python.parent


def test_every_recipe_is_listed_and_followed():
    pages = {page.stem for page in RECIPES.glob("*.md")} - {"README"}
    tests = [*(installs.ROOT / "tests/recipes").glob("test_*.py")]
    tests.append(installs.ROOT / "tests/runners/test_recipe.py")
    code = "".join(test.read_text() for test in tests)

    assert set(re.findall(r"\(([\w-]+)\.md\)", (RECIPES / "README.md").read_text())) == pages
    assert set(re.findall(r'following\(\s*"([\w-]+)"', code)) == pages


def test_cron_and_airflow(tmp_path, programs):
    shop.export(tmp_path, shop.history())
    with following("cron-and-airflow", tmp_path, programs, {"/srv/metrics": tmp_path}) as reader:
        reader.follow("yaml")
        job = reader.take("crontab").split(maxsplit=5)[5]
        reader.now = shop.FIRST_RUN
        assert reader.run(job) == ""

        tasks = "\n".join(
            node.value.value
            for node in ast.walk(ast.parse(reader.take("python")))
            if isinstance(node, ast.keyword) and node.arg == "bash_command"
        )
        assert "history opens no incident" in reader.run(tasks, status=1)

        shop.export(tmp_path, shop.march(1))
        reader.now = shop.after_march(1)
        assert reader.run(tasks).endswith("Build your report here\n")

        shop.export(tmp_path, shop.march(2, count=40))
        reader.now = shop.after_march(2)
        reader.shows(reader.run(tasks, status=1))

        _, *rest = tasks.splitlines()
        cleared = reader.run("\n".join(["tidegate dismiss 1", *rest]))
        assert cleared.endswith("Build your report here\n")

        (tmp_path / "orders.csv").unlink()
        reader.now = shop.after_march(3)
        assert re.search(r"^error: .*orders\.csv", reader.run(job), re.MULTILINE)


def load(folder, rows):
    """Add the rows to the database that the dbt project attaches."""
    shop.export(folder, rows)
    (folder / "raw").mkdir(exist_ok=True)
    with duckdb.connect(folder / "raw/app.duckdb") as db:
        db.execute("CREATE OR REPLACE TABLE orders AS FROM read_csv(?)", [f"{folder}/orders.csv"])


def test_dbt(tmp_path, programs):
    load(tmp_path, shop.history())
    with duckdb.connect(tmp_path / "dev.duckdb") as db:
        db.execute(f"ATTACH '{tmp_path}/raw/app.duckdb' AS raw")
        db.execute("CREATE VIEW orders AS FROM raw.main.orders")
    with following("dbt", tmp_path, programs) as reader:
        reader.provide("dbt", 'echo "$@" > last-dbt-call')
        reader.now = shop.FIRST_RUN
        reader.follow("yaml", "sh")
        nightly = reader.take("sh")

        load(tmp_path, shop.march(1))
        reader.now = shop.after_march(1)
        reader.run(nightly)
        assert (tmp_path / "last-dbt-call").read_text() == "build --exclude +orders\n"

        load(tmp_path, shop.march(2)[:40])
        reader.now = shop.after_march(2)
        reader.shows(reader.run(nightly, status=1))
        assert (tmp_path / "last-dbt-call").read_text() == "build --select +orders\n"

        load(tmp_path, shop.march(2)[40:])
        reader.follow("sh")


def test_notebook(tmp_path, programs):
    with following("notebook", tmp_path, programs) as reader:
        cell = shlex.join([str(programs / "python"), "-c", reader.take("python")])
        reader.shows(reader.run(cell))
