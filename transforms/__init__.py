"""Beam transforms (docs/transforms.md). The names listed here are public; the modules are not."""

from tidegate.rules.readings import Reading, Refusal
from tidegate.steps.events.records import Late, Point, Rejected
from tidegate.transforms.order import EnforceOrder
from tidegate.transforms.points import CollectEvents
from tidegate.transforms.windows import WindowByPolicy

__all__ = [
    "CollectEvents",
    "EnforceOrder",
    "Late",
    "Point",
    "Reading",
    "Refusal",
    "Rejected",
    "WindowByPolicy",
]
