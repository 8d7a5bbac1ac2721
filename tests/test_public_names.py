"""The public interface, as `public_names.txt` lists it. A line there may never be taken out.

After adding to the interface on purpose, run `python -m tests.test_public_names`.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import apache_beam as beam
import graphql
import typer
from pydantic import BaseModel

import tidegate
from tidegate import causes, estimates, plugins, testing, thresholds, transforms
from tidegate.cli import app
from tidegate.client import assertions, explaining, gate, incidents, listings, planning, status
from tidegate.config import console, detect, file, stream
from tidegate.config.fields import keys_of
from tidegate.config.plugins import CONNECTIONS, FORMATS, SINKS
from tidegate.console import app as console_app
from tidegate.console import forms, graph, pages
from tidegate.frames import POINTS
from tidegate.metrics.formulas import FORMULAS
from tidegate.steps.late import advice, audit, revisions
from tidegate.transforms import counters

PINNED = Path(__file__).with_name("public_names.txt")
ROOT = Path(__file__).parents[1]


def arguments(name, function):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        place = f"{position}: " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        needed = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        yield f"{name}({place}{parameter.name}{', required' * needed})"


def members(name, thing):
    if not inspect.isclass(thing):
        yield from arguments(name, thing)
        return
    yield name
    if issubclass(thing, BaseModel):
        yield from (f"{name}.{field}" for field in thing.model_fields)
    elif dataclasses.is_dataclass(thing):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
    else:
        for member, value in vars(thing).items():
            if inspect.isfunction(value) and (member == "__init__" or not member.startswith("_")):
                yield from arguments(f"{name}.{member}", value)


def own(registry):
    return [kind for kind in registry if registry.get(kind).__module__.startswith("tidegate.")]


def beam_names():
    for counter in vars(counters).values():
        if name := getattr(counter, "metric_name", None):
            yield f"counter {name.namespace}.{name.name}"
    events = beam.Pipeline("BundleBasedDirectRunner") | beam.Impulse()
    early = {"interval": "1h", "delay": "1h", "early": "15m"}
    windowed = events | transforms.WindowByPolicy(**early)
    outputs = {
        "CollectEvents": events | transforms.CollectEvents(**early),
        "WindowByPolicy": windowed,
        "EnforceOrder": windowed["readings"] | transforms.EnforceOrder(),
    }
    yield from (f"output {name}.{tag}" for name, tagged in outputs.items() for tag in tagged)


def extension_points():
    """A base's other members are Tidegate's own."""
    for name in plugins.__all__:
        yield f"tidegate.plugins.{name}"
        for member in getattr(base := getattr(plugins, name), "__abstractmethods__", ()):
            yield from arguments(f"tidegate.plugins.{name}.{member}", getattr(base, member))
    for member in ("extensions", "magic"):
        assert getattr(plugins.TableFormat, member) == ()
        yield f"tidegate.plugins.TableFormat.{member}"
    yield from (f"entry points {registry.group}" for registry in (CONNECTIONS, FORMATS, SINKS))


def interface():
    for module in (tidegate, causes, estimates, testing, thresholds, transforms):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from members("Client.assertions", assertions.Assertions)
    yield from members("Client.check", gate.Checked)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        yield from (f"command {name} {o}" for p in command.params for o in p.opts if o[0] == "-")
    sections = {
        "file": file.Sections,
        "stream": stream.StreamConfig,
        "detect": detect.DetectConfig,
        "console": console.ConsoleConfig,
        **{f"connection {kind}": CONNECTIONS.get(kind) for kind in own(CONNECTIONS)},
        **{f"sink {kind}": SINKS.get(kind) for kind in own(SINKS)},
    }
    for section, model in sections.items():
        yield from (f"key {section}.{key}" for key in keys_of(model))
    yield from (f"format {kind}" for kind in own(FORMATS))
    yield from (f"metric {function}" for function in FORMULAS)
    yield from beam_names()
    yield from extension_points()
    columns = {
        "points": POINTS.names,
        "buckets": listings.BUCKETS.names,
        "anomalies": listings.ANOMALIES.names,
        "incidents": incidents.COLUMNS,
        "explain": explaining.CAUSES.names,
        "notices": listings.NOTICES.names,
        "audit": audit.SCHEMA.names,
        "advise": advice.SCHEMA.names,
        "revisions": revisions.SCHEMA.names,
        "status": [field.name for field in dataclasses.fields(status.StreamStatus)],
        "plan": [field.name for field in dataclasses.fields(planning.Plan)],
    }
    yield from (f"column {listing}.{name}" for listing, names in columns.items() for name in names)
    for module in (console_app, pages, forms, graph):
        yield from (f"route {m} {r.path}" for r in module.router.routes for m in r.methods)
    for name, kind in graphql.build_schema(graph.schema.as_str()).type_map.items():
        if not name.startswith("__"):
            parts = getattr(kind, "fields", None) or getattr(kind, "values", {})
            yield from (f"graphql {name}.{part}" for part in parts)
    for metadata in ROOT.glob("templates/*/metadata.json"):
        for parameter in json.loads(metadata.read_text())["parameters"]:
            yield f"template {metadata.parent.name} {parameter['name']}"


def test_nothing_that_was_released_is_gone():
    """An argument that was required may have become optional, but not the other way round."""
    offered = set(interface())
    gone = set(PINNED.read_text().splitlines()) - offered
    assert sorted(line for line in gone if line.replace(", required", "") not in offered) == []


def test_nothing_became_public_by_accident():
    assert sorted(set(interface()) - set(PINNED.read_text().splitlines())) == []


if __name__ == "__main__":
    before = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*before, *interface()})))
