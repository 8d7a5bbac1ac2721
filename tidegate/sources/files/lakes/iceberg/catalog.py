"""Looks a table up in a REST or SQL catalogue, and writes nothing there."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import quote

from tidegate import objects
from tidegate.config.drivers import driver
from tidegate.errors import SourceError, TidegateError, describe
from tidegate.sources.files.lakes.iceberg.storage import Files, Move
from tidegate.sources.files.lakes.table import Snapshot, Table

_OWN_FILES = {"py-io-impl": f"{Files.__module__}.{Files.__name__}"}
_POSTGRES, _MYSQL = ("postgres", "postgresql", "psycopg"), ("mysql", "mysql", "pymysql")


class CatalogTable(Table):
    """`connect` gives pyiceberg's catalogue, and `where` names that in messages."""

    def __init__(self, name: str, connect: Callable[[], Any], where: str) -> None:
        self.name, self._connect, self._where = name, connect, where
        self._catalog: Any = None

    def snapshot(self) -> Snapshot:
        errors = driver("pyiceberg.exceptions", "iceberg")
        from tidegate.sources.files.lakes.iceberg.snapshot import IcebergSnapshot

        # It keeps its token for the next look, unless this one fails.
        catalog, self._catalog = self._catalog, None
        try:
            with closing(catalog or self._connect()) as catalog:
                metadata = catalog.load_table(self.name).metadata
        except (errors.NoSuchTableError, errors.NoSuchNamespaceError):
            raise SourceError(
                f"There is no table {self.name} in {self._where}. Check the stream's table, and "
                "the connection's catalog."
            ) from None
        except TidegateError:
            raise
        except Exception as error:
            cause = describe(getattr(error, "orig", None) or error)[:500]
            raise SourceError(f"Could not look up {self.name} in {self._where}: {cause}") from error
        self._catalog = catalog
        return IcebergSnapshot(self.name, metadata, Move())


def rest(properties: Mapping[str, Any]) -> Any:
    from pyiceberg.catalog.rest import RestCatalog

    class Patient(RestCatalog):  # type: ignore[misc]
        def _config_headers(self, session: Any) -> None:
            """It is the only step between making a session and its first request."""
            super()._config_headers(session)
            patience = objects.CONNECT_TIMEOUT, objects.READ_TIMEOUT
            session.request = partial(session.request, timeout=patience)
            # Lent credentials would not be used, and to ask for them takes more rights.
            del session.headers["X-Iceberg-Access-Delegation"]

    # Unless told, pyiceberg sends the token "None", and warns of the usual place for tokens.
    anonymous = {} if {"token", "credential"} & set(properties) else {"auth": {"type": "noop"}}
    tokens = {"oauth2-server-uri": f"{properties['uri'].rstrip('/')}/v1/oauth/tokens"}
    return Patient("rest", **(anonymous | tokens | dict(properties) | _OWN_FILES))


def sql(url: str, name: str) -> Any:
    scheme, _, address = url.partition("://")
    if scheme == "sqlite":
        # Or a mistyped path would leave an empty database behind.
        url = f"sqlite:///file:{quote(quote(address[1:]))}?mode=ro&uri=true"
    else:
        extra, dialect, module = _MYSQL if scheme.startswith("mysql") else _POSTGRES
        driver(module, extra)
        url = f"{dialect}+{module}://{address}"
        if not re.search(r"[?&]connect_timeout=", url):
            url += f"{'&' if '?' in url else '?'}connect_timeout={objects.READ_TIMEOUT}"
    from pyiceberg.catalog.sql import SqlCatalog

    # It advises writers to migrate a catalogue of the first layout.
    logging.getLogger(SqlCatalog.__module__).setLevel(logging.ERROR)
    return SqlCatalog(name, uri=url, init_catalog_tables="false", **_OWN_FILES)
