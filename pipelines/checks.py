"""What in a configuration cannot work on another machine."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tidegate.config.fields import is_url, locate
from tidegate.config.plugins import CONNECTIONS
from tidegate.config.references import expand
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.pipelines.options import Launch

_VARIABLE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)\}")
_KEY_FILE = re.compile(r"\b(sslkey|sslcert|sslrootcert|passfile)=(?!system\b)")
_THIS_MACHINE = re.compile(r"(://|@|\bhost=)(localhost|127\.[\d.]+|\[::1\]|/|%2F)", re.IGNORECASE)

_log = logging.getLogger(__name__)


def check_site(site: Site, streams: Iterable[StreamConfig], launch: Launch) -> None:
    """Raise a `ConfigError` for the first thing that workers could not use, or warn of a doubt."""
    if launch.dataflow and site.store_url().startswith("sqlite:"):
        raise ConfigError(
            "store: Dataflow's workers cannot share a SQLite file. Use a postgresql:// store."
        )
    if secrets := ", ".join(site.literal_secrets()):
        message = (
            f"{secrets}: a secret that is written out would be readable in the job graph. "
            "Write ${secret:projects/P/secrets/NAME}, or ${NAME} for the workers' environment."
        )
        if launch.dataflow:
            raise ConfigError(message)
        _log.warning("%s", message)
    if launch.dataflow:
        _check_places(site, list(streams), launch)


def check_stream(site: Site, stream: StreamConfig, launch: Launch) -> None:
    if launch.dataflow and stream.path and not is_url(stream.path):
        raise _local(f"streams.{stream.name}.path", stream.path)
    if launch.dataflow and (raw := site.connections.get(stream.connection or "")):
        _check_section(site, f"connections.{stream.connection}", raw)


def _check_section(site: Site, where: str, raw: Mapping[str, Any]) -> None:
    if where.startswith("connections.") and (what := CONNECTIONS.of(raw, where).local_only):
        raise ConfigError(
            f"{where}: Dataflow's workers cannot open a local {what}. "
            "Export its tables as Parquet to gs://… or s3://…."
        )
    if raw.get("credentials_file"):
        raise ConfigError(
            f"{where}.credentials_file: Dataflow's workers cannot read a local key file. "
            "Leave it out, and give the workers' service account access."
        )
    if (path := _known(raw.get("path"))) and not is_url(path := locate(path, site.base)):
        raise _local(f"{where}.path", path)


def _check_places(site: Site, streams: list[StreamConfig], launch: Launch) -> None:
    sinks = {f"sinks[{index}]": raw for index, raw in enumerate(site.sinks)}
    used = {s.connection for s in streams} | {raw.get("connection") for raw in site.sinks}
    connections = {f"connections.{n}": raw for n, raw in site.connections.items() if n in used}
    sections = {**connections, **sinks}
    for stream in streams:
        check_stream(site, stream, launch)
    for where, raw in sections.items():
        _check_section(site, where, raw)

    addresses = {f"{where}.url": _known(raw.get("url")) for where, raw in sections.items()}
    for where, address in {"store": site.store_url(), **addresses}.items():
        if (key := _KEY_FILE.search(address)) and not launch.image:
            raise ConfigError(
                f"{where}: {key[1]} names a local file. Put it in the workers' image, and give "
                "--sdk_container_image."
            )
        if _THIS_MACHINE.search(address):
            _log.warning("%s is on this machine, which Dataflow's workers cannot reach.", where)

    texts = _texts({"store": site.store, **sections})
    variables = sorted({name for text in texts for name in _VARIABLE.findall(text)})
    if variables and not launch.image:
        _log.warning(
            "Workers read %s from their own environment, which only --sdk_container_image can "
            "set. ${secret:projects/P/secrets/NAME} needs no image.",
            ", ".join(variables),
        )


def _local(where: str, path: str) -> ConfigError:
    return ConfigError(
        f"{where}: Dataflow's workers cannot reach the local path {path}. Use gs://… or s3://…."
    )


def _known(value: object) -> str:
    """Return a setting's text, or nothing if only the workers can look it up."""
    with suppress(ConfigError):
        return str(expand(value or "", "", secrets=False))
    return ""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
