import runpy

import pytest

from tests.pipelines.support import NOW
from tidegate.cli.launch import main

STREAM = {"path": "rows.csv", "timestamp": "ts", "interval": "1h", "history_start": "2024-03-01"}


@pytest.fixture
def config(project):
    project.write("rows.csv", "ts", "2024-03-01T00:10:00Z", "2024-03-02T00:10:00Z")
    old = {**STREAM, "history_start": "2020-01-01"}
    project.configure({"a": STREAM, "b": STREAM, "c": STREAM, "old": old})
    return f"--config={project.config}"


def test_the_modules_run_locally(project, config, monkeypatch):
    def run(module, *args):
        monkeypatch.setattr("sys.argv", [module, config, *args])
        with pytest.raises(SystemExit) as ended:
            runpy.run_module(f"tidegate.pipelines.{module}", run_name="__main__")
        return ended.value.code

    assert run("backfill", "--streams", "a,b", "--now", NOW) == 0
    assert run("collect", "--once", "--streams=a", "--now=2024-03-02T01:00Z") == 0
    assert run("collect", "--once=maybe") == run("collect", "--streams=d") == 2

    assert [len(project.values(name)) for name in "abc"] == [2, 1, 0]


FAULTS = {
    "a rejected job": (["--streams=old", f"--now={NOW}"], 1, "old: backfill REJECTED"),
    "no file": (["--config=absent.yaml"], 2, "There is no absent.yaml"),
    "a wrong time": (["--now=noon"], 2, "not an ISO 8601 time"),
    "a misspelt option": (["--temp_locaton=x"], 2, "Did you mean 'temp_location'?"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_gives_the_commands_line_and_status(config, capsys, case):
    args, status, message = FAULTS[case]

    assert main("backfill", [config, *args]) == status

    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_configuration_may_be_on_gcs(cloud, gcs, dataflow):
    cloud.configure({"s": cloud.with_history()})
    gcs.client.bucket(gcs.bucket).blob("tidegate.yaml").upload_from_filename(cloud.config)

    args = [f"--config={gcs.url}/tidegate.yaml", f"--now={NOW}", "--once=False", *dataflow.args]
    assert main("collect", args) == 0

    assert dataflow.submitted[0].streaming
