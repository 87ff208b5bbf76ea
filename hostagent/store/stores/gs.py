"""Google Cloud Storage."""

import json
from collections.abc import Iterator
from urllib.parse import quote

from hostagent.cloud.gce import Gce, storage_server
from hostagent.system import stored

from . import _bucket
from ._connections import Reply


class Gs(_bucket.Bucket):
    tag_header = "X-Goog-Generation"
    permission = "The account needs roles/storage.objectUser on the bucket, and an instance the cloud-platform scope."

    def new_identity(self) -> dict[str, str]:
        return Gce().authorization()

    def get(self, name: str) -> Reply:
        return self._ask("GET", f"/storage/v1/b/{self._bucket}/o/{quote(name, safe='')}?alt=media")

    def upload(self, name: str, data: bytes, *, conditional: bool, tag: str | None = None) -> Reply:
        fields = {"uploadType": "media", "name": name}
        if conditional:
            fields["ifGenerationMatch"] = tag or "0"
        return self._ask("POST", f"/upload/storage/v1/b/{self._bucket}/o?{_bucket.query(fields)}", data)

    def remove(self, name: str) -> Reply:
        return self._ask("DELETE", f"/storage/v1/b/{self._bucket}/o/{quote(name, safe='')}")

    def objects(self, prefix: str) -> Iterator[tuple[str, float]]:
        token = None
        while True:
            fields = {"prefix": prefix, "fields": "items(name,updated),nextPageToken", "pageToken": token}
            self._succeeded(reply := self._ask("GET", f"/storage/v1/b/{self._bucket}/o?{_bucket.query(fields)}"))
            page = json.loads(reply.data)
            for item in page.get("items", ()):
                yield item["name"], stored.seconds(item["updated"])
            if not (token := page.get("nextPageToken")):
                return

    def _ask(self, method: str, path: str, data: bytes | None = None) -> Reply:
        headers = self._own_identity() | {"Content-Type": "application/json"}
        return self._send(method, storage_server(), path, headers, data)
