"""`tidegate rewind`."""

import logging

from tidegate.client import ownership, ticks
from tidegate.client.enrol import Confirm
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.clock import iso
from tidegate.steps import rewind as steps
from tidegate.store import early_progress, ledger, rewinding, streams

_log = logging.getLogger(__name__)


def rewind(project: Project, name: str, confirm: Confirm) -> Outcome:
    site, store, now, outcome = project.site, project.store(), project.clock.now(), Outcome()
    if (record := project.record(name)) is None:
        _log.info("Nothing is stored for %s.", name)
        return outcome
    ownership.check(project, record, project.config.streams.get(name, record.config))
    if ahead := rewinding.too_early(store, record, now):
        since = iso(record.config.policy.bucket(ahead.lo).start)
        what = f"{ledger.count(store, record.id, *ahead):,} bucket(s) of {name} from {since} on"
        confirm(f"Take back {what}?")
        steps.take_back(site, store, record, now)
        _log.info("Took back %s. They are collected as they fall due.", what)
    early_progress.take_back(store, record, now)
    try:
        grown = steps.complete(site, store, streams.get(store, record.id) or record, now)
        if grown:
            _log.info("%s: %s bucket(s) that were read too early now have their rows.", name, grown)
        elif not ahead:
            _log.info("%s has no bucket to take back.", name)
    finally:
        ticks.follow_up(project, [record.id], outcome)
    return outcome
