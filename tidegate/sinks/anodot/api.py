"""The calls of Anodot's API."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote

import requests

from tidegate.errors import TidegateError, describe
from tidegate.redaction import remember
from tidegate.sinks.anodot import AnodotSinkConfig
from tidegate.sinks.http import Endpoint, succeeded

_SCHEMAS = "/api/v2/stream-schemas"
_NOT_NOW = (429, 503)
"""The answers worth retrying that also say that nothing was taken."""


class NotTaken(TidegateError):
    """Anodot said no to a whole request."""


class Refused(NotTaken):
    """It did so for what was in it, so other streams may fare better."""


class Api:
    def __init__(self, config: AnodotSinkConfig) -> None:
        self._config = config
        self._endpoint = Endpoint(config, {"Content-Type": "application/json"})

    def close(self) -> None:
        self._endpoint.close()

    def schemas(self) -> list[dict[str, Any]]:
        answer = self._call("GET", f"{_SCHEMAS}/schemas", None, self._bearer)
        return list(
            self._read(answer, lambda all: [s["streamSchemaWrapper"]["schema"] for s in all])
        )

    def create(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        """Return the schema with its id."""
        answer = self._call("POST", _SCHEMAS, schema, self._bearer, repeatable=False)
        return {**schema, "id": self._read(answer, lambda made: made["schema"]["id"])}

    def send(self, samples: Sequence[Mapping[str, Any]]) -> dict[int, str]:
        """Return why each sample was refused that was, by its index."""
        answer = self._call("POST", self._keyed("metrics"), samples, repeatable=False)
        errors = self._errors(answer)
        places = {str(index): index for index in range(len(samples))}
        if any(str(error.get("index")) not in places for error in errors):
            raise TidegateError(self._endpoint.explain(answer))
        return {places[str(error["index"])]: _reason(error) for error in errors}

    def close_before(self, schema: str, watermark: int) -> None:
        body = {"schemaId": schema, "watermark": watermark}
        if errors := self._errors(self._call("POST", self._keyed("metrics/watermark"), body)):
            raise Refused(f"Anodot refused a watermark: {_reason(errors[0])}")

    @cached_property
    def _bearer(self) -> dict[str, str]:
        answer = self._call(
            "POST", "/api/v2/access-token", {"refreshToken": self._config.access_key}
        )
        token = answer.text.strip().strip('"')
        remember(token)
        if not token or not set(token).isdisjoint('{}<>" \r\n'):
            raise TidegateError(f"{self._endpoint.host} gave no token for the access_key.")
        return {"Authorization": f"Bearer {token}"}

    def _keyed(self, path: str) -> str:
        key = quote(self._config.data_collection_key, safe="")
        return f"/api/v1/{path}?protocol=anodot30&token={key}"

    def _call(
        self,
        method: str,
        path: str,
        body: object,
        headers: Mapping[str, str] | None = None,
        *,
        repeatable: bool = True,
    ) -> requests.Response:
        answer = self._endpoint.request(
            method,
            self._config.url + path,
            b"" if body is None else json.dumps(body, allow_nan=False).encode(),
            headers or {},
            final=lambda got: not repeatable and got.status_code not in _NOT_NOW,
        )
        if succeeded(answer):
            return answer
        words = self._endpoint.explain(answer)
        if answer.status_code in (400, 409, 413, 422):
            raise Refused(words)
        is_certain = answer.status_code < 500 or answer.status_code in _NOT_NOW
        raise NotTaken(words) if is_certain else TidegateError(words)

    def _errors(self, answer: requests.Response) -> list[dict[str, Any]]:
        """A 2xx can hold failures."""
        if not answer.content:
            return []
        return list(self._read(answer, lambda body: list(map(dict, body.get("errors") or ()))))

    def _read(self, answer: requests.Response, pick: Callable[[Any], Any]) -> Any:
        try:
            return pick(answer.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            words = self._endpoint.explain(answer)
            raise TidegateError(f"That is no answer of Anodot's API. {words}") from None


def _reason(error: Mapping[str, Any]) -> str:
    return describe(TidegateError(f"{error.get('description')} ({error.get('error')})"))
