"""The late-data tools by a stream's name, as the command line and the client call them."""

from collections.abc import Mapping

import pyarrow as pa

from tidegate.client.enrol import preflight
from tidegate.client.project import Project
from tidegate.steps.followup import audit_and_follow_up
from tidegate.steps.late import advice, ranges
from tidegate.steps.late import audit as auditing
from tidegate.steps.late import replay as replaying
from tidegate.steps.late import revisions as revised
from tidegate.steps.late.ranges import When
from tidegate.store import registry


def audit(
    project: Project, name: str, *, since: When | None = None, repair: bool = False
) -> auditing.Audit:
    """Audit a stream under the file's settings. One that is not stored yet is left so."""
    stream, record = project.stream(name), project.record(name)
    ranges.require_rereadable(stream)
    if since is not None:
        ranges.instant(stream, since, "--since")
    if record is None:
        return auditing.Audit()
    if record.config != stream:
        preflight(project, stream)
        record = registry.sync(project.store(), stream, project.origin(name), project.clock.now())
    now = project.clock.now()
    return audit_and_follow_up(
        project.site, project.store(), record, now, since=since, repair=repair
    )


def revisions(project: Project, name: str) -> pa.Table:
    record = project.record(name)
    return revised.revisions(project.store(), record) if record else revised.SCHEMA.empty_table()


def advise(
    project: Project,
    name: str,
    *,
    target: float = 0.99,
    since: When | None = None,
    until: When | None = None,
) -> advice.Advice:
    subject = project.site, project.store(), project.stream(name), project.clock.now()
    return advice.advise(*subject, target=target, since=since, until=until)


def replay(
    project: Project,
    name: str,
    changes: Mapping[str, object] | None = None,
    *,
    since: When | None = None,
    until: When | None = None,
    every: str | None = None,
) -> replaying.Replay:
    subject = project.site, project.store(), project.stream(name), project.clock.now()
    return replaying.replay(*subject, changes, since=since, until=until, every=every)
