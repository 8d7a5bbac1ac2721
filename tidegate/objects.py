"""Files wherever they are: local paths, `s3://BUCKET/KEY` and `gs://BUCKET/KEY`.

Every function raises `FileNotFoundError` for what is absent and `OSError` for any other failure,
whatever the client's own errors are. Clients are imported when first needed, and take their
credentials and endpoints from each cloud's usual places.
"""

import errno
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, NamedTuple, Protocol

CONNECT_TIMEOUT = 10
READ_TIMEOUT = 60
ATTEMPTS = 4
PARALLEL_REQUESTS = 8


class FileVersion(NamedTuple):
    """One version of a file. `version` changes whenever the contents may have."""

    location: str
    size: int
    version: str
    modified: float


class Changed(OSError):
    """A file is no longer the version that was listed."""


def is_remote(location: str) -> bool:
    return location.startswith(("s3://", "gs://"))


def list_files(prefix: str) -> Iterator[FileVersion]:
    """Yield the files, at any depth, whose location starts with `prefix`, in no fixed order.

    A prefix that nothing has gives nothing. A missing bucket is a `FileNotFoundError`.
    """
    return (
        found for found in _store(prefix).scan(prefix, deep=True) if isinstance(found, FileVersion)
    )


def list_folder(prefix: str) -> Iterator[FileVersion | str]:
    """Like `list_files`, but a deeper folder is yielded as its location, which ends in `/`."""
    return _store(prefix).scan(prefix, deep=False)


def list_many(prefixes: Collection[str], deep: bool) -> list[FileVersion | str]:
    """List several prefixes at once, as `list_files` does if `deep`, else as `list_folder`."""
    if any(map(is_remote, prefixes)):
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            listings = pool.map(lambda prefix: list(_store(prefix).scan(prefix, deep)), prefixes)
            return [found for listing in listings for found in listing]
    starts = defaultdict(list)
    for prefix in prefixes:
        folder, slash, start = prefix.rpartition("/")
        starts[folder + slash].append(start)
    return [found for key in starts for found in _LOCAL.walk(key, tuple(starts[key]), deep)]


def local_version(location: str, status: os.stat_result) -> FileVersion:
    # A copy can keep the modification time, but it cannot keep the change time.
    version = f"{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"
    return FileVersion(location, status.st_size, version, status.st_mtime)


def stat(location: str) -> FileVersion:
    return _store(location).stat(location)


def download(entry: FileVersion, target: Path) -> None:
    """Copy that very version to a local file, or raise `Changed`."""
    with target.open("wb") as file:
        _store(entry.location).copy(entry, file)
    if target.stat().st_size != entry.size:
        raise Changed(f"{entry.location} changed while it was read")


def read_bytes(location: str, limit: int | None = None) -> bytes:
    """Return a file's contents, or only its first `limit` bytes."""
    return _store(location).read(location, limit)


def write_bytes(location: str, data: bytes) -> None:
    """Create or replace a file, and its folders. A reader sees the old contents or the new."""
    _store(location).write(location, data)


def delete(location: str) -> None:
    """Remove a file, if it is there."""
    with suppress(FileNotFoundError):
        _store(location).delete(location)


class _Store(Protocol):
    def scan(self, prefix: str, deep: bool) -> Iterator[FileVersion | str]: ...
    def stat(self, location: str) -> FileVersion: ...
    def copy(self, entry: FileVersion, file: BinaryIO) -> None: ...
    def read(self, location: str, limit: int | None) -> bytes: ...
    def write(self, location: str, data: bytes) -> None: ...
    def delete(self, location: str) -> None: ...


class _Local:
    def scan(self, prefix: str, deep: bool) -> Iterator[FileVersion | str]:
        folder, slash, start = prefix.rpartition("/")
        return self.walk(folder + slash, (start,), deep)

    def walk(self, folder: str, starts: tuple[str, ...], deep: bool) -> Iterator[FileVersion | str]:
        try:
            with os.scandir(folder or ".") as listing:
                children = [child for child in listing if child.name.startswith(starts)]
        except (FileNotFoundError, NotADirectoryError):
            return
        for child in children:
            location = folder + child.name
            if child.is_file():
                with suppress(FileNotFoundError):
                    yield local_version(location, child.stat())
            elif child.is_dir() and not (child.is_symlink() and _leads_back(location)):
                yield from self.scan(f"{location}/", deep) if deep else [f"{location}/"]

    def stat(self, location: str) -> FileVersion:
        path = Path(location)
        if not path.is_file():
            raise _absent(location)
        return local_version(location, path.stat())

    def copy(self, entry: FileVersion, file: BinaryIO) -> None:
        with Path(entry.location).open("rb") as source:
            shutil.copyfileobj(source, file)
        if self.stat(entry.location) != entry:
            raise Changed(f"{entry.location} changed while it was read")

    def read(self, location: str, limit: int | None) -> bytes:
        with Path(location).open("rb") as file:
            return file.read(-1 if limit is None else limit)

    def write(self, location: str, data: bytes) -> None:
        path = Path(location)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self, location: str) -> None:
        Path(location).unlink()


@dataclass(frozen=True)
class _S3:
    client: Any

    @classmethod
    def connect(cls) -> "_S3":
        import boto3
        from botocore.config import Config

        config = Config(
            connect_timeout=CONNECT_TIMEOUT,
            read_timeout=READ_TIMEOUT,
            retries={
                "mode": "standard",
                "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", ATTEMPTS)),
            },
            max_pool_connections=32,
        )
        return cls(boto3.session.Session().client("s3", config=config))

    def scan(self, prefix: str, deep: bool) -> Iterator[FileVersion | str]:
        bucket, key = _split(prefix)
        pages = self.client.get_paginator("list_objects_v2")
        level = {} if deep else {"Delimiter": "/"}
        with _as_os_error(f"s3://{bucket}"):
            for page in pages.paginate(Bucket=bucket, Prefix=key, **level):
                for folder in page.get("CommonPrefixes", ()):
                    yield f"s3://{bucket}/{folder['Prefix']}"
                for item in page.get("Contents", ()):
                    if not item["Key"].endswith("/"):
                        yield self._entry(f"s3://{bucket}/{item['Key']}", item["Size"], item)

    def stat(self, location: str) -> FileVersion:
        with _as_os_error(location):
            head = self.client.head_object(**self._names(location))
        return self._entry(location, head["ContentLength"], head)

    def copy(self, entry: FileVersion, file: BinaryIO) -> None:
        with _as_os_error(entry.location):
            found = self.client.get_object(
                **self._names(entry.location), IfMatch=f'"{entry.version}"'
            )
            shutil.copyfileobj(found["Body"], file, 2**20)

    def read(self, location: str, limit: int | None) -> bytes:
        with _as_os_error(location):
            body = self.client.get_object(**self._names(location))["Body"]
            try:
                return bytes(body.read(limit))
            finally:
                body.close()

    def write(self, location: str, data: bytes) -> None:
        with _as_os_error(location):
            self.client.put_object(**self._names(location), Body=data)

    def delete(self, location: str) -> None:
        with _as_os_error(location):
            self.client.delete_object(**self._names(location))

    @staticmethod
    def _names(location: str) -> dict[str, str]:
        return dict(zip(("Bucket", "Key"), _split(location), strict=True))

    @staticmethod
    def _entry(location: str, size: int, item: dict[str, Any]) -> FileVersion:
        return FileVersion(
            location, size, item["ETag"].strip('"'), item["LastModified"].timestamp()
        )


@dataclass(frozen=True)
class _Gcs:
    client: Any
    patience: dict[str, Any]

    @classmethod
    def connect(cls) -> "_Gcs":
        from google.cloud.storage import Client
        from google.cloud.storage.retry import DEFAULT_RETRY

        retry = DEFAULT_RETRY.with_timeout(READ_TIMEOUT / 2)
        # Objects are reached without a project, and some credentials name none.
        return cls(
            Client(project=None), {"timeout": (CONNECT_TIMEOUT, READ_TIMEOUT), "retry": retry}
        )

    def scan(self, prefix: str, deep: bool) -> Iterator[FileVersion | str]:
        bucket, key = _split(prefix)
        with _as_os_error(f"gs://{bucket}"):
            blobs = self.client.list_blobs(
                bucket, prefix=key, delimiter=None if deep else "/", **self.patience
            )
            for blob in blobs:
                if not blob.name.endswith("/"):
                    yield self._entry(f"gs://{bucket}/{blob.name}", blob)
            yield from (f"gs://{bucket}/{folder}" for folder in blobs.prefixes)

    def stat(self, location: str) -> FileVersion:
        blob = self._blob(location)
        with _as_os_error(location):
            blob.reload(**self.patience)
        return self._entry(location, blob)

    def copy(self, entry: FileVersion, file: BinaryIO) -> None:
        with _as_os_error(entry.location):
            # Raw, or an object stored with Content-Encoding: gzip would not have its listed size.
            self._blob(entry.location).download_to_file(
                file, raw_download=True, if_generation_match=int(entry.version), **self.patience
            )

    def read(self, location: str, limit: int | None) -> bytes:
        with _as_os_error(location):
            if limit is None or self.stat(location).size <= limit:
                part = {}
            else:
                part = {"start": 0, "end": limit, "checksum": None}
            return bytes(self._blob(location).download_as_bytes(**part, **self.patience)[:limit])

    def write(self, location: str, data: bytes) -> None:
        with _as_os_error(location):
            self._blob(location).upload_from_string(
                data, "application/octet-stream", **self.patience
            )

    def delete(self, location: str) -> None:
        with _as_os_error(location):
            self._blob(location).delete(**self.patience)

    def _blob(self, location: str) -> Any:
        bucket, key = _split(location)
        return self.client.bucket(bucket).blob(key)

    @staticmethod
    def _entry(location: str, blob: Any) -> FileVersion:
        # `updated` also moves when only the metadata changes.
        written = blob.time_created or blob.updated
        return FileVersion(location, blob.size, str(blob.generation), written.timestamp())


_LOCAL = _Local()
_connecting = Lock()


def _store(location: str) -> _Store:
    if not is_remote(location):
        return _LOCAL
    prefixes = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_")
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(prefixes))
    with _connecting, _as_os_error(location):
        return _connect(location[:2], os.getpid(), settings)


@lru_cache(maxsize=4)
def _connect(scheme: str, *_: object) -> _Store:
    """Share a client, but not with a forked process or once its settings have changed."""
    return _S3.connect() if scheme == "s3" else _Gcs.connect()


@contextmanager
def _as_os_error(location: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, Changed):
        raise
    except Exception as error:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(error, "code", None)
        if status == 404:
            raise _absent(location) from None
        if status == 412:
            raise Changed(f"{location} changed while it was read") from None
        kind = PermissionError if status in (401, 403) else OSError
        raise kind(str(error) or type(error).__name__) from error


def _absent(location: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location)


def _split(location: str) -> tuple[str, str]:
    bucket, _, key = location[len("s3://") :].partition("/")
    return bucket, key


def _leads_back(link: str) -> bool:
    """Whether a link points at a folder on the way to itself, so that a walk would never end."""
    target = Path(link).resolve()
    return any(folder.resolve().is_relative_to(target) for folder in Path(link).parents)
