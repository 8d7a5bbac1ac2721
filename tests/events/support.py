"""Puts a project's streams in its store, as the launch of a streaming job does."""

from tests.transforms.rig import at
from tidegate.config.file import load_config
from tidegate.steps.events import staging
from tidegate.store import open_store, registry

PUBSUB = {"ps": {"type": "pubsub", "project": "acme-shop"}}


def pushed(project, **settings):
    stream = {"connection": "ps", "subscription": "orders", "interval": "1h", **settings}
    project.configure({"s": stream}, connections=PUBSUB)


def enrol(project, now):
    """Return the site, and each stream's record by name."""
    config = load_config(str(project.config))
    store = open_store(config.site)
    return config.site, {
        name: registry.sync(store, stream, "file", at(now))
        for name, stream in config.streams.items()
    }


def drained(site, record, now):
    """Note an earlier job that lost nothing, so that the subscription is known from then on."""
    staging.enlist(open_store(site), record, "old#0", at(now), drained=True)


def t(clock):
    return clock if "T" in clock else f"2024-03-01T{clock}Z"


def read_from(project, bus, **settings):
    """Configure the hourly stream `s` on a topic or a subscription of `tests.support.brokers`."""
    stream = {"connection": "bus", "interval": "1h", **bus.settings, **settings}
    stream = {key: value for key, value in stream.items() if value is not None}
    project.configure({"s": stream}, connections={"bus": bus.connection})


def ledger(project):
    return [(start[11:16], state, rows) for start, state, rows in project.states()]


def values(project, metric="row_count"):
    return [(start[11:16], value) for start, value in project.values(metric=metric)]


def marked(project):
    """Return, by start, why buckets may be incomplete."""
    found = [bucket for bucket in project.rows("buckets", "s") if bucket["incomplete"]]
    return {b["start"][11:16]: b["reason"].partition("it may be incomplete: ")[2] for b in found}


def notices(project):
    return sorted((n["kind"], n["count"], n["detail"]) for n in project.rows("notices", "s"))
