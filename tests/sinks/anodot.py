"""A server on loopback that keeps the documented rules of Anodot's metrics API."""

import json
import re
import time
from urllib.parse import parse_qs, urlsplit

from tests.sinks.support import Receiver

ACCESS_KEY, DATA_KEY, BEARER = "the-access-key", "the/data+key", "the-bearer-token"


def _fits(text, longest):
    return isinstance(text, str) and 0 < len(text) <= longest and not re.search("[.= ]", text)


class Anodot(Receiver):
    """It keeps a repeated sample twice. `broken` lists every breach of a rule.

    `fault(path, body)` may answer in its place, and `refuse(sample)` may fail one within a 200.
    """

    def __init__(self):
        super().__init__()
        self.schemas, self.watermarks, self.kept, self.broken, self.calls = {}, {}, [], [], []
        self.fault = self.refuse = lambda *_: None

    def respond(self, request, body):
        url, body = urlsplit(request.path), json.loads(body or "null")
        self.calls.append(url.path.rpartition("/")[2])
        if answer := self.fault(request.path, body):
            return answer
        if url.path.startswith("/api/v1/"):
            allowed = parse_qs(url.query) == {"protocol": ["anodot30"], "token": [DATA_KEY]}
        elif url.path == "/api/v2/access-token":
            allowed = body == {"refreshToken": ACCESS_KEY}
        else:
            allowed = request.headers["Authorization"] == f"Bearer {BEARER}"
        if not allowed or request.headers["Content-Type"] != "application/json":
            return 401, f"Not allowed: {request.path} {body}", {}
        serve = {
            "POST /api/v2/access-token": lambda _: BEARER,
            "POST /api/v2/stream-schemas": self._create,
            "GET /api/v2/stream-schemas/schemas": self._list,
            "POST /api/v1/metrics": self._take,
            "POST /api/v1/metrics/watermark": self._close,
        }[f"{request.command} {url.path}"]
        try:
            return 200, json.dumps(serve(body)), {}
        except ValueError as error:
            return 400, str(error), {}

    def _require(self, holds, rule):
        if not holds:
            self.broken.append(rule)
            raise ValueError(rule)

    def _list(self, _):
        return [{"streamSchemaWrapper": {"schema": schema}} for schema in self.schemas.values()]

    def _create(self, schema):
        dimensions, measurements = schema["dimensions"], schema["measurements"]
        kinds = [{"aggregation": kind, "countBy": "none"} for kind in ("sum", "average")]
        self._require(len(set(dimensions)) == len(dimensions) <= 30, "dimensions")
        self._require(all(_fits(name, 30) for name in dimensions), "a dimension's name")
        self._require(0 < len(measurements) <= 200, "measurements")
        self._require(all(_fits(k, 200) and v in kinds for k, v in measurements.items()), "a kind")
        self._require(_fits(schema["name"], 200) and schema["version"], "a schema's name")
        self._require(schema["missingDimPolicy"].keys() == {"action", "fill"}, "missingDimPolicy")
        made = {**schema, "id": f"id-{len(self.schemas)}"}
        self.schemas[made["id"]] = made
        return {"schema": made}

    def _take(self, samples):
        self._require(0 < len(samples) <= 1000, "the size of a request")
        errors = []
        for index, sample in enumerate(samples):
            if why := self.refuse(sample) or self._wrong_with(sample):
                errors.append({"error": 1, "description": why, "index": index})
            else:
                self.kept.append(sample)
        return {"errors": errors}

    def _wrong_with(self, sample):
        schema, at = self.schemas[sample["schemaId"]], sample["timestamp"]
        try:
            self._require(type(at) is int and at <= time.time() + 3600, "in the future")
            # A watermark is the start of the next bucket, so that one's stamp must still pass.
            self._require(at >= self.watermarks.get(schema["id"], at), "behind the watermark")
            self._require(sample["dimensions"].keys() == set(schema["dimensions"]), "dimensions")
            self._require(all(_fits(v, 150) for v in sample["dimensions"].values()), "a value")
            self._require(
                set() < sample["measurements"].keys() <= schema["measurements"].keys(), "names"
            )
            self._require(None not in sample["measurements"].values(), "no number")
        except ValueError as error:
            return str(error)
        return None

    def _close(self, body):
        schema, at = self.schemas[body["schemaId"]]["id"], body["watermark"]
        self._require(at >= self.watermarks.get(schema, at), "a watermark went back")
        self.watermarks[schema] = at
        return {"errors": []}
