"""Creates a store, or brings an older one up to the current format in one transaction."""

from collections.abc import Callable

from sqlalchemy import Connection, insert, inspect, select, update

from tidegate.errors import StoreError
from tidegate.store.schema import meta, metadata

FORMAT_VERSION = 2


def _from_format_1(db: Connection) -> None:
    from tidegate.store.format_2 import upgrade

    upgrade(db)


STEPS: dict[int, Callable[[Connection], None]] = {1: _from_format_1}
"""`STEPS[n]` turns format n into format n + 1."""

_IS_VERSION = meta.c.key == "format_version"


def stored_version(db: Connection) -> int | None:
    """Return the store's format, or None for a database that holds no store yet."""
    if not inspect(db).has_table(meta.name):
        return None
    version = int(db.execute(select(meta.c.value).where(_IS_VERSION)).scalar_one())
    if version > FORMAT_VERSION:
        raise StoreError(
            f"The store has format {version}, and this Tidegate reads up to {FORMAT_VERSION}. "
            "Upgrade Tidegate."
        )
    return version


def migrate(db: Connection) -> None:
    """The caller holds the store's lock."""
    version = stored_version(db)
    if version is None:
        metadata.create_all(db)
        db.execute(insert(meta).values(key="format_version", value=str(FORMAT_VERSION)))
        return
    for step in range(version, FORMAT_VERSION):
        STEPS[step](db)
    db.execute(update(meta).where(_IS_VERSION).values(value=str(FORMAT_VERSION)))
