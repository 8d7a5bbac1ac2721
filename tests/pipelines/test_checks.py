import pytest

from tests.pipelines.support import DRY_RUN, NOW
from tidegate.client import remote
from tidegate.client.project import Project
from tidegate.errors import ConfigError
from tidegate.pipelines.checks import check_site, check_stream
from tidegate.pipelines.options import read_options
from tidegate.store import streams

# Nothing listens here: each of these must be refused before the store is opened.
STORE = "postgresql://tidegate@127.0.0.1:1/tidegate"
STREAM = {"timestamp": "ts", "interval": "1h", "history_start": "2024-03-01"}
IN_A_BUCKET = {"s": {**STREAM, "path": "s3://lake/rows.csv"}}
IN_A_TABLE = {"s": {**STREAM, "connection": "db", "table": "rows"}}
POOL = "--environment_config=localhost:1"
BIGQUERY = {"type": "bigquery", "project": "p", "credentials_file": "key.json"}

FILES = {
    "the default store": ({"store": None}, "cannot share a SQLite file"),
    "a SQLite store": ({"store": "sqlite:////data/store.db"}, "cannot share a SQLite file"),
    "a local stream": ({"streams": {"s": {**STREAM, "path": "rows.csv"}}}, "streams.s.path: "),
    "a file URL": ({"streams": {"s": {**STREAM, "path": "file:///rows.csv"}}}, "path /rows.csv"),
    "DuckDB": (
        {"streams": IN_A_TABLE, "connections": {"db": {"type": "duckdb", "path": "db.duckdb"}}},
        "connections.db: Dataflow's workers cannot open a local DuckDB file",
    ),
    "a local sink": ({"sinks": [{"type": "parquet", "path": "out/"}]}, "sinks[0].path: "),
    "a local sink in a variable": ({"sinks": [{"type": "parquet", "path": "${OUT}"}]}, "/var/out"),
    "a key file": (
        {"streams": IN_A_TABLE, "connections": {"db": BIGQUERY}},
        "connections.db.credentials_file: ",
    ),
    "a sink's key file": (
        {
            "connections": {"db": BIGQUERY},
            "sinks": [{"type": "bigquery", "connection": "db", "table": "d.t"}],
        },
        "connections.db.credentials_file: ",
    ),
    "a client certificate": ({"store": f"{STORE}?sslkey=client.key"}, "store: sslkey names a"),
    "the store's password": (
        {"store": STORE.replace("@", ":hunter22@")},
        "store: a secret that is written out",
    ),
    "an unused connection's password": (
        {"connections": {"db": {"type": "postgres", "url": STORE, "password": "hunter22"}}},
        "connections.db.password: a secret that is written out",
    ),
    "a webhook's address": (
        {"sinks": [{"type": "webhook", "url": "http://127.0.0.1:1/hunter22"}]},
        "sinks[0].url: a secret that is written out",
    ),
}


def without(name):
    return [arg for arg in DRY_RUN if not arg.startswith(f"--{name}=")]


OPTIONS = {
    "no temp location": (without("temp_location"), "Dataflow needs --temp_location."),
    "no project": (without("project"), "Dataflow needs --project."),
    "no region": (without("region"), "Dataflow needs --region."),
    "only a runner": (["--runner", "dataflow"], "--project and --region and --temp_location"),
    "a local temp location": ([*DRY_RUN, "--temp_location=/tmp"], "must be a folder on GCS"),
    "a bare bucket": ([*DRY_RUN, "--staging_location=gs://fake"], "--staging_location must be"),
    "a misspelt option": ([*DRY_RUN, "--max_num_worker=3"], "Did you mean 'max_num_workers'?"),
    "a misspelt runner": (["--runner=DataflowRuner"], "Did you mean 'DataflowRunner'?"),
    "a word for a number": ([*DRY_RUN, "--num_workers=many"], "--num_workers: invalid int"),
    "a job name that Dataflow refuses": ([*DRY_RUN, "--job_name=My_Job"], "Invalid job_name"),
    "a wrong lease": ([*DRY_RUN, "--job_lease=soon"], "--job_lease: "),
    "a secret": ([*DRY_RUN, "--s3_secret_access_key=hunter22"], "Leave out --s3_secret"),
    "a streaming batch": ([*DRY_RUN, "--streaming"], "Leave out --streaming"),
    "an updated batch": ([*DRY_RUN, "--update"], "Leave out --update"),
    "a dry run elsewhere": (["--runner=PrismRunner", "--dry_run=true"], "need --runner Dataflow"),
    "leaving a job that ends with the command": (
        ["--runner=PrismRunner", "--no_wait_until_finish"],
        "Leave out --no_wait_until_finish",
    ),
    "a runner with wrong results": (["--runner=BundleBasedDirectRunner"], "splittable DoFn"),
}


def assert_refused(project, args, message):
    with pytest.raises(ConfigError) as refused:
        remote.collect(Project(project.config), [], args, once=True)
    (line,) = str(refused.value).splitlines()
    assert message in line and "hunter22" not in line
    assert [path.name for path in project.path.iterdir()] == ["tidegate.yaml"]


@pytest.mark.parametrize("case", FILES)
def test_a_file_that_cannot_work_on_dataflow_is_refused(project, monkeypatch, case):
    monkeypatch.setenv("OUT", "/var/out")
    sections, message = FILES[case]
    project.configure(**{"streams": IN_A_BUCKET, "store": STORE, **sections})

    assert_refused(project, DRY_RUN, message)


APART = {
    "a job server": ["--runner=PortableRunner", "--job_endpoint=127.0.0.1:1"],
    "a pool of workers": ["--runner=PrismRunner", "--environment_type=EXTERNAL", POOL],
    "a Flink cluster": ["--runner=FlinkRunner", "--flink_master=127.0.0.1:1"],
}
HERE = {
    "loopback": [*APART["a job server"], "--environment_type=LOOPBACK"],
    "Prism": ["--runner=PrismRunner"],
    "Flink with no cluster": ["--runner=FlinkRunner"],
}


def warnings_of(project, args, caplog):
    caplog.clear()
    config, launch = Project(project.config).config, read_options(args, streaming=True)
    check_site(config.site, config.streams.values(), launch)
    for stream in config.streams.values():
        check_stream(config.site, stream, launch)
    return caplog.messages


@pytest.mark.parametrize("case", FILES)
def test_each_is_one_warning_where_workers_may_be_elsewhere(project, monkeypatch, caplog, case):
    monkeypatch.setenv("OUT", "/var/out")
    sections, message = FILES[case]
    message = message.replace("Dataflow's workers", "workers on other machines")
    project.configure(**{"streams": IN_A_BUCKET, "store": STORE, **sections})

    for args in APART.values():
        warnings = warnings_of(project, args, caplog)
        assert sum(message in each for each in warnings) == 1
        assert not any("Dataflow" in each or "hunter22" in each for each in warnings)
    for args in HERE.values():
        assert all("a secret that" in each for each in warnings_of(project, args, caplog))


@pytest.mark.parametrize("case", OPTIONS)
def test_options_that_cannot_work_are_refused(project, monkeypatch, case):
    monkeypatch.delenv("CLOUDSDK_COMPUTE_REGION", raising=False)
    args, message = OPTIONS[case]
    project.configure(IN_A_BUCKET, store=STORE)

    assert_refused(project, args, message)


def test_a_refused_backfill_stores_no_stream(cloud, dataflow):
    cloud.configure({"fine": cloud.with_history(), "local": {**STREAM, "path": "rows.csv"}})

    assert "streams.local.path" in cloud.run("backfill", *dataflow.args, now=NOW, status=2).err

    assert not streams.everything(Project(cloud.config).store()) and not dataflow.submitted


def test_a_refused_retry_resets_nothing(cloud, dataflow):
    cloud.configure({"s": cloud.with_history()})
    cloud.run("backfill", now=NOW)
    store = Project(cloud.config).store()
    before = streams.named(store, "s")

    cloud.run("retry", "s", "--hard-reset", *without("temp_location"), now=NOW, status=2)
    cloud.run("retry", "s", "--hard-reset", *DRY_RUN, now=NOW, status=2)

    assert streams.named(store, "s") == before


def test_doubts_are_warnings_and_unused_local_things_are_no_obstacle(cloud):
    cloud.configure(
        {"s": cloud.with_history(), "local": IN_A_TABLE["s"]},
        connections={"db": {"type": "duckdb", "path": "db.duckdb"}},
    )

    stock = cloud.run("backfill", "s", *DRY_RUN, now=NOW).err
    own = cloud.run("backfill", "s", *DRY_RUN, "--sdk_container_image=own:1", now=NOW).err

    assert "warning: store is on this machine" in stock
    assert "warning: Workers read TEST_STORE" in stock and "TEST_STORE" not in own


def test_another_runner_takes_local_files_and_is_waited_for(project):
    project.write("rows.csv", "ts", "2024-03-01T00:10:00Z", "2024-03-02T00:10:00Z")
    stream = {**STREAM, "path": "rows.csv"}
    project.configure({"s": stream, "t": stream}, max_concurrent_backfills=1)
    other = [
        "--runner=tests.pipelines.runner.Elsewhere",
        "--environment_type=LOOPBACK",
        "--its_own=1",
    ]

    project.run("backfill", *other, now=NOW)
    project.run("collect", "--once", *other, now="2024-03-02T01:00:00Z")

    assert [row["backfill_state"] for row in project.rows("status")] == ["COMPLETE"] * 2
    assert project.values("t") == [("2024-03-01T00:00:00Z", 1), ("2024-03-02T00:00:00Z", 1)]


def test_a_job_server_inside_the_launcher_is_followed_like_any_other(project):
    project.write("rows.csv", "ts", "2024-03-01T00:10:00Z")
    project.configure({"s": {**STREAM, "path": "rows.csv"}})
    embedded = ["--runner=PortableRunner", "--job_endpoint=embed", "--environment_type=LOOPBACK"]

    project.run("backfill", *embedded, now=NOW)

    assert project.values() == [("2024-03-01T00:00:00Z", 1)] and project.status()["job_id"]
