import json
import zipfile
from pathlib import Path

import pytest

from tests.pipelines import installs
from tidegate.pipelines.wheel import build_wheel


def packed(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def sources(tree):
    return {
        f"{installed}/{path.relative_to(tree / folder).as_posix()}"
        for folder, installed in installs.SOURCE_FOLDERS.items()
        for path in (tree / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


def requirements(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        lines = archive.read(name).decode().splitlines()
    return [line.split(": ")[1] for line in lines if line.startswith("Requires-Dist: ")]


def assert_the_demo_runs(install, folder):
    where = install.run("-c", "import tidegate.transforms as t; print(t.__file__)", cwd=folder)
    assert Path(where.stdout.strip()).is_relative_to(install.packages)

    command = install.folder / "bin" / "tidegate"
    installs.run(command, "demo", cwd=folder)
    (config,) = folder.glob("*/tidegate.yaml")
    listed = installs.run(command, "points", "flights", "--config", config, "--format", "json")
    counts = [p["value"] for p in json.loads(listed.stdout) if p["metric"] == "row_count"]
    assert sum(counts) == 336_776


def test_the_wheel_holds_every_source_and_data_file_under_one_package(tmp_path_factory):
    wheel = installs.built_wheel(tmp_path_factory)

    assert {name.partition("/")[0] for name in packed(wheel)} == {"tidegate"}
    assert packed(wheel) == sources(wheel.parent / "tree"), (
        "see [tool.setuptools] in pyproject.toml"
    )


def test_the_demo_runs_from_the_wheel(tmp_path_factory, tmp_path):
    assert_the_demo_runs(installs.clean_install(tmp_path_factory), tmp_path)


@pytest.mark.install
def test_the_demo_runs_from_a_git_url(tmp_path_factory, tmp_path):
    install = installs.git_install(tmp_path_factory)

    assert [path.name for path in install.packages.glob("*/__init__.py")] == ["__init__.py"]
    assert_the_demo_runs(install, tmp_path)


def test_the_workers_wheel_from_a_checkout_holds_the_same_files(tmp_path):
    assert packed(build_wheel(tmp_path, [])) == sources(installs.ROOT)


def test_the_workers_wheel_from_an_install_holds_the_same_files(tmp_path_factory, tmp_path):
    program = "import pathlib, tidegate.pipelines.wheel as w; w.build_wheel(pathlib.Path(), [])"
    installs.clean_install(tmp_path_factory).run("-c", program, cwd=tmp_path)

    assert packed(next(tmp_path.glob("*.whl"))) == packed(installs.built_wheel(tmp_path_factory))


def test_the_workers_wheel_requires_the_extras_asked_for_and_this_beam(tmp_path):
    import apache_beam

    required = requirements(build_wheel(tmp_path, ["postgres", "bigquery", "redshift"]))

    assert f"apache-beam[aws,gcp]=={apache_beam.__version__}" in required
    names = " ".join(required)
    assert "psycopg[binary]>=" in names and "redshift-connector" in names and "pydantic" in names
    assert "snowflake" not in names and "pytest" not in names and "extra" not in names
