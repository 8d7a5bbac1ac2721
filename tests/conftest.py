"""Keeps the tests away from the network, and loads the shared fixtures."""

import gc
import ipaddress
import os
import sys

import pytest

from tidegate import redaction

pytest_plugins = [
    "tests.support.project",
    "tests.support.receiver",
    "tests.support.services",
    "tests.support.spy",
    "tests.support.weight",
    "tests.support.work",
]

# As the command does: with Beam loaded, the default pace costs a quarter of the time.
gc.set_threshold(50_000, 3, 3)

os.environ.update(
    NO_GCE_CHECK="true",
    # gRPC escapes the hook below. The fixture `pubsub` gives the emulator's port.
    PUBSUB_EMULATOR_HOST="127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
)


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return host in (None, "", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if not _is_loopback(host):
        raise pytest.fail.Exception(f"A test tried to reach {host!r}.")


sys.addaudithook(_refuse_other_hosts)


@pytest.fixture(autouse=True)
def _own_secrets(monkeypatch):
    """One test's password must not be masked in another's messages."""
    monkeypatch.setattr(redaction, "_secrets", set(redaction._secrets))
