"""Beam transforms (docs/transforms.md). The names listed here are public; the modules are not."""

from tidegate.rules.readings import Reading, Refusal
from tidegate.sources.events.records import Rejected
from tidegate.steps.events.records import Estimate, Late, Point
from tidegate.transforms.order import EnforceOrder
from tidegate.transforms.own_history import ReadHistory
from tidegate.transforms.own_order import RefusedValue
from tidegate.transforms.points import CollectEvents, WindowByPolicy

__all__ = [
    "CollectEvents",
    "EnforceOrder",
    "Estimate",
    "Late",
    "Point",
    "ReadHistory",
    "Reading",
    "Refusal",
    "RefusedValue",
    "Rejected",
    "WindowByPolicy",
]
