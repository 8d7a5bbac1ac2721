"""A store that tests fill by hand, and a server that records what it is sent."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cramjam
import pyarrow as pa

from tidegate import frames
from tidegate.clock import parse_instant
from tidegate.config.file import parse_config, parse_stream
from tidegate.rules import settle
from tidegate.rules.incidents import Incident, Member
from tidegate.rules.lanes import Lane
from tidegate.rules.spans import END
from tidegate.sinks.prometheus.remote_write import write_request
from tidegate.steps.delivery import sending, targets
from tidegate.store import (
    JobState,
    incidents,
    jobs,
    ledger,
    log,
    notices,
    open_store,
    points,
    publishing,
    registry,
    revising,
    staging,
    streams,
)

HOUR = 3600
ZERO = int(parse_instant("2024-03-01T00:00"))


def hour(n):
    """The start of bucket n, which is the snap of bucket n - 1."""
    return ZERO + int(n * HOUR)


class Rig:
    """Hourly buckets are numbered from ZERO. Bucket 0 is the first that live collection reads.

    Data is `{bucket: value}`, or `{bucket: {shop: value}}`. An empty dict is a read with no rows.
    """

    def __init__(self, folder, *sink_settings, **sections):
        self.folder, self.sections = folder, sections
        self.configure(*sink_settings)
        self.store = open_store(self.site)
        self.now = hour(0)

    def configure(self, *sink_settings):
        settings = {"sinks": list(sink_settings), **self.sections}
        self.site = parse_config(settings, str(self.folder)).site

    def add(self, name="orders", **settings):
        settings = {"path": "in.csv", "timestamp": "ts", "interval": "1h", **settings}
        created = hour(0 if "history_start" in settings else 1)
        return registry.sync(self.store, parse_stream(self.site, name, settings), "file", created)

    def record(self, name="orders"):
        return streams.named(self.store, name) or self.add(name)

    def _read(self, record, data, judge=settle.judge):
        metrics, rows, entries = record.config.metrics, [], []
        dimension = (*record.config.dimensions, "shop")[0]
        for number, values in sorted(data.items()):
            snap = hour(number + 1)
            if isinstance(values, dict):
                series = {frames.dimension_key({dimension: k}): v for k, v in values.items()}
            else:
                series = {"{}": values}
            for key, value in series.items():
                rows.append(
                    {"snap": snap, "dimensions": key, "rows": 1, **dict.fromkeys(metrics, value)}
                )
            before = next(iter(ledger.entries(self.store, record.id, snap, snap + 1)), None)
            policy = record.config.policy
            entries.append(judge(policy, policy.bucket(snap), before, len(series), self.now))
        return entries, pa.Table.from_pylist(rows, frames.schema(metrics))

    def live(self, data, name="orders", at=None):
        record = self.record(name)
        self.now = hour(max(data) + 1 if at is None else at)
        staging.stage_live(self.store, record, *self._read(record, data), self.now)
        publishing.publish(self.store, record.id, Lane.LIVE, END, self.now)

    def history(self, data, name="orders", then=JobState.COMPLETE):
        """Run the stream's job over these buckets, and leave it in that state."""
        record = registry.retry(self.store, self.record(name).config, "file", self.now)
        lease = jobs.claim(self.store, record.id, 4)
        read = self._read(record, data, settle.judge_history)
        staging.stage_chunk(self.store, record.id, lease, *read, self.now)
        publishing.publish(self.store, record.id, Lane.HISTORY, END, self.now)
        jobs.finish(self.store, record.id, lease, then)

    def repair(self, data, name="orders"):
        record = self.record(name)
        assert revising.revise(self.store, record, *self._read(record, data), "repair", self.now)

    def drop(self, name="orders"):
        streams.drop(self.store, self.record(name).id)

    def open(self, *names, kind="anomaly", severity="warning", summary="Too few.", **more):
        """Store an incident of these streams, and return its id."""
        records = map(self.record, names or ["orders"])
        members = [Member(record.id, record.name, record.config.tags) for record in records]
        number = incidents.next_id(self.store)
        incident = Incident(number, kind, severity, self.now, summary, members, **more)
        incidents.save(self.store, incident, [("opened", summary)], self.now)
        return number

    def change(self, number, what, detail="", **changes):
        incident = replace(incidents.get(self.store, number), **changes)
        incidents.save(self.store, incident, [(what, detail)], self.now)

    def resolve(self, number, **changes):
        self.change(number, "resolved", "It is back to normal.", resolved=self.now, **changes)

    def deliver(self, **how):
        return sending.deliver_all(self.site, self.store, self._records(), self.now, **how)

    def deliver_cleanly(self, **how):
        """Return how much was written."""
        outcomes = self.deliver(**how)
        assert [(o.error, o.refused, o.not_taken) for o in outcomes] == [(None, 0, 0)] * len(
            outcomes
        )
        return sum(outcome.written for outcome in outcomes)

    def behind(self, **how):
        return targets.behind(self.site, self.store, self._records(), self.now, **how)

    def errors(self, name="orders"):
        names = targets.error_cursors(self.site, self.record(name).config)
        return [log.cursor(self.store, self.record(name).id, cursor).error for cursor in names]

    def notices(self, name="orders"):
        return notices.recent(self.store, self.record(name).id)

    def points(self):
        """What a copy of the store should hold."""
        return in_order(
            {"stream": record.name, **point}
            for record in self._records()
            for point in points.read(self.store, record).to_pylist()
        )

    def _records(self):
        return list(streams.everything(self.store).values())


def in_order(rows):
    return sorted(rows, key=lambda r: (r["stream"], r["start"], r["dimensions"], r["metric"]))


class Killed(BaseException):
    """Like a kill, this gives a delivery no chance to save anything."""


def kill_after(monkeypatch, owner, name, calls=1):
    """Let `owner.name` do its work, and die on return from that call."""
    original, seen = getattr(owner, name), []

    def dying(*args, **kwargs):
        result = original(*args, **kwargs)
        seen.append(args)
        if len(seen) == calls:
            raise Killed
        return result

    monkeypatch.setattr(owner, name, dying)


class Receiver(ThreadingHTTPServer):
    """Answers each POST with `answer(body)`: a status, or a status, a text and headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.accepted = [], []
        self.answer = lambda body: 200
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A client that timed out is gone before its answer."""

    def respond(self, request, body):
        return self.answer(body)

    def json(self):
        return [json.loads(body) for body in self.accepted]

    def samples(self):
        return [sample for body in self.accepted for sample in decode(body)]


def decode(body):
    """Return a remote-write request as (labels, bucket number, value)."""
    request = write_request().FromString(bytes(cramjam.snappy.decompress_raw(body)))
    found = []
    for series in request.timeseries:
        labels = {label.name: label.value for label in series.labels}
        for sample in series.samples:
            found.append((labels, (sample.timestamp // 1000 - ZERO) // HOUR - 1, sample.value))
    return found


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.headers)
        answer = self.server.respond(self, body)
        status, text, headers = (answer, "", {}) if isinstance(answer, int) else answer
        if status == 200:
            self.server.accepted.append(body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(text)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass
