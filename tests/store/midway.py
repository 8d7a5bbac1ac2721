"""A store that was left in the middle of its work: `python -m tests.store.midway` writes one.

Its files are on S3, where a name and a version come out the same on any machine.
"""

import os
import tempfile
from pathlib import Path

from tests.events.support import PUBSUB
from tests.events.test_store import Job
from tests.store.fixture import FIXTURES, save_store
from tests.support import servers
from tests.support.project import Folder
from tidegate import objects
from tidegate.rules.settle import State
from tidegate.store.migrations import FORMAT_VERSION

BUCKET, NOW = "midway", "2024-03-01T11:00:00Z"
EVENT_METRICS = ["row_count", "sum(amount)", "stddev(amount)", "zero_percentage(amount)"]
STREAMS = {
    "s": {"connection": "ps", "subscription": "orders", "interval": "1h", "metrics": EVENT_METRICS},
    "files": {
        "path": f"s3://{BUCKET}/%Y-%m-%d.csv",
        "timestamp": "ts",
        "interval": "1d",
        "where": "shop <> 'é'",
        "dimensions": ["shop"],
        "metrics": ["sum(v)"],
        "history_start": "2024-02-13",
        "history_end": "2024-02-19",
        "chunk": "3d",
    },
}


def put(name, *rows):
    objects.write_bytes(f"s3://{BUCKET}/{name}.csv", "\n".join(["ts;shop;v", *rows, ""]).encode())


def put_files():
    """They show that dates are day first, and that numbers have a decimal comma."""
    for day in range(13, 19):
        put(f"2024-02-{day}", f"{day}/02/2024 12:00;a;{day},5")


def main():
    import boto3

    target = FIXTURES / f"format-{FORMAT_VERSION}" / "midway.db"
    assert not target.exists()
    with tempfile.TemporaryDirectory() as folder, servers.S3() as s3:
        keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing")
        os.environ.update(keys, AWS_ENDPOINT_URL=s3.url, AWS_EC2_METADATA_DISABLED="true")
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket=BUCKET)
        project = Folder(Path(folder))
        # A metric that has points, and is then taken out.
        earlier = {
            **STREAMS["files"],
            "metrics": ["sum(v)", "row_count"],
            "history_end": "2024-02-14",
        }
        project.configure({"files": earlier})
        put_files()
        project.run("backfill", now=NOW)
        project.configure(STREAMS, connections=PUBSUB)
        put("2024-02-18", '"cut off')
        project.run("backfill", "files", now=NOW, status=1)
        project.run("audit", "files", now=NOW)
        Job(project, "drained").stage(State.WAITING, 0.1, 0.2, 0)
        save_store(project, target)


if __name__ == "__main__":
    main()
