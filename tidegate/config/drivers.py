"""Imports a connection's driver, which comes with an extra."""

from importlib import import_module
from types import ModuleType

from tidegate.errors import ConfigError, describe


def driver(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"A {extra} connection needs its driver: pip install 'tidegate[{extra}]' "
            f"({describe(error)})."
        ) from None
