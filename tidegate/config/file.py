"""Loads and validates `tidegate.yaml`."""

import glob
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from tidegate.config.conditions import check_condition
from tidegate.config.defaults import unsuited
from tidegate.config.document import Budget, read_document
from tidegate.config.events import as_duration, check_event_stream
from tidegate.config.fields import Text, is_url, validate
from tidegate.config.includes import StreamSections, Watch, Written, folder_of, gather, naming
from tidegate.config.matches import check_matches
from tidegate.config.plugins import file_format
from tidegate.config.references import expand
from tidegate.config.site import Site
from tidegate.config.stream import CAN, COLUMNS_FOUND, SNAPSHOTS, StreamConfig
from tidegate.errors import ConfigError

DEFAULT_FILE = "tidegate.yaml"


@dataclass(frozen=True)
class Config:
    site: Site
    streams: Mapping[str, StreamConfig]
    written: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each stream's settings, with its defaults, before their references were replaced."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The file that defines each stream: the main one, or one that it includes."""


class Sections(StreamSections):
    """What the main file may hold."""

    store: Text | None = None
    max_concurrent_backfills: Annotated[int, Field(ge=1, le=1000)] = 4
    connections: dict[str, dict[str, Any]] = Field(default_factory=dict)
    sinks: list[dict[str, Any]] = Field(default_factory=list)
    console: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _expand_number(cls, data: Any) -> Any:
        if isinstance(data, dict) and (key := "max_concurrent_backfills") in data:
            return {**data, key: expand(data[key], key, secrets=False)}
        return data


def load_config(location: str | PathLike[str] = DEFAULT_FILE, watch: Watch | None = None) -> Config:
    """Read a configuration file, local, `s3://…` or `gs://…`, and the files that it includes."""
    main, data, budget = _read_main(fspath(location), watch)
    return parse_config(data, folder_of(main) or "/", main, watch, budget)


def given_config(data: Mapping[str, Any], name: str, watch: Watch) -> Config:
    """Take Python's values for what a file called `name` would hold."""
    return parse_config(_as_written(data), folder_of(name) or "/", name, watch)


def _as_written(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_written(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_written, value))
    if isinstance(value, timedelta):
        return as_duration(value)
    return fspath(value) if isinstance(value, PathLike) else value


def load_written(location: str, watch: Watch) -> tuple[Sections, dict[str, Written]]:
    """Read a configuration as it is written. Its streams' variables need not be set."""
    main, data, budget = _read_main(location, watch)
    sections = validate(Sections, data, "")
    return sections, gather(sections, main, watch, budget)


def _read_main(location: str, watch: Watch | None) -> tuple[str, object, Budget]:
    main, budget = location if is_url(location) else str(Path(location).absolute()), Budget()
    if watch:
        watch.add(folder_of(main), glob.escape(main.rpartition("/")[2]))
    if (data := read_document(location, budget)) is None:
        raise ConfigError(f"{location} is empty. `tidegate init` writes a working file.")
    return main, data, budget


def parse_config(
    data: object,
    base: str,
    main: str | None = None,
    watch: Watch | None = None,
    budget: Budget | None = None,
) -> Config:
    """Validate the contents of the file `main`. Relative paths start at `base`, its folder."""
    file, main = validate(Sections, data, ""), main or f"{base}/{DEFAULT_FILE}"
    site = Site(
        base,
        file.store,
        file.connections,
        tuple(file.sinks),
        file.console,
        file.max_concurrent_backfills,
    )
    site.check()
    found, streams = gather(file, main, watch, budget), {}
    for name, written in found.items():
        with naming(written.file, main):
            streams[name] = _parse_written(site, name, written)
    for name, stream in streams.items():
        with naming(found[name].file, main):
            check_matches(stream, streams)
    settings = {name: written.settings for name, written in found.items()}
    return Config(site, streams, settings, {name: written.file for name, written in found.items()})


def _parse_written(site: Site, name: str, written: Written) -> StreamConfig:
    where = f"streams.{name}"
    try:
        settings = expand(written.settings, where, secrets=False)
        return parse_stream(site, name, settings, written.inherited)
    except ConfigError as error:
        words = re.findall(r"\w+", str(error).removeprefix(where))
        if keys := sorted(written.inherited.intersection(words)):
            raise ConfigError(f"{error} It has {' and '.join(keys)} from defaults.") from None
        raise


def parse_stream(
    site: Site, name: str, settings: Mapping[str, Any], inherited: Collection[str] = ()
) -> StreamConfig:
    """Validate one stream's settings, and that they fit its connection.

    Of the `inherited` keys, which are defaults, those that its source cannot take are left out.
    """
    where = f"streams.{name}"
    if settings.get("name", name) != name:
        raise ConfigError(f"{where}: a stream is named by its key. Did you mean 'display_name'?")
    stream = validate(
        StreamConfig, {**settings, "name": name, CAN: {}, COLUMNS_FOUND: None}, where, site.base
    )
    if stream.format:
        file_format(stream.format, f"{where}.format")
    if stream.connection is not None:
        try:
            kind = site.connection_kind(stream.connection)
        except ConfigError as error:
            raise ConfigError(f"{where}.connection: {error}") from None
        if not any(getattr(stream, key) for key in kind.reads):
            needs = " or ".join(f"a {key}" for key in kind.reads)
            raise ConfigError(f"{where}: the connection {stream.connection!r} needs {needs}.")
        try:
            stream = stream.model_copy(update={"can": kind.capabilities(stream)})
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        if stream.snapshot and not kind.takes_snapshots:
            raise ConfigError(
                f"{where}.snapshot: the connection {stream.connection!r} reads only ranges of time."
            )
    if stream.snapshot:
        stream = stream.model_copy(update={"can": SNAPSHOTS})
    if unfit := unsuited(stream).intersection(inherited):
        return parse_stream(site, name, {k: v for k, v in settings.items() if k not in unfit})
    check_condition(site, stream, f"{where}.complete_when")
    if stream.can.messages:
        check_event_stream(stream, where)
    return stream
