"""Amazon S3, and the servers that speak its protocol."""

from collections.abc import Iterator, Mapping
from urllib.parse import quote
from xml.etree import ElementTree

from hostagent.base.retry import Transient
from hostagent.cloud._signature import sign
from hostagent.cloud.ec2 import Ec2, endpoint
from hostagent.system import stored

from . import _bucket
from ._connections import Reply


class S3(_bucket.Bucket):
    tag_header = "ETag"
    permission = "Check the credentials, and that they allow s3:GetObject, PutObject, DeleteObject and ListBucket."
    _region = ""

    def new_identity(self) -> dict[str, str]:
        cloud = Ec2()
        self._region = self._region or cloud.region()
        return cloud.credentials() or {}

    def get(self, name: str) -> Reply:
        return self._ask("GET", f"/{quote(name)}")

    def upload(self, name: str, data: bytes, *, conditional: bool, tag: str | None = None) -> Reply:
        headers = {"content-type": "application/json"}
        if conditional:
            headers |= {"if-match": tag} if tag else {"if-none-match": "*"}
        return self._ask("PUT", f"/{quote(name)}", headers, data)

    def remove(self, name: str) -> Reply:
        return self._ask("DELETE", f"/{quote(name)}")

    def objects(self, prefix: str) -> Iterator[tuple[str, float]]:
        token = None
        while True:
            fields = {"list-type": "2", "prefix": prefix, "continuation-token": token}
            self._succeeded(reply := self._ask("GET", f"?{_bucket.query(fields)}"))
            page = ElementTree.fromstring(reply.data)
            for entry in page.iterfind("{*}Contents"):
                yield entry.findtext("{*}Key", ""), stored.seconds(entry.findtext("{*}LastModified", ""))
            if not (token := page.findtext("{*}NextContinuationToken")):
                return

    def _ask(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, data: bytes | None = None
    ) -> Reply:
        keys, sent = self._own_identity(), dict(headers or {})
        region = self._region
        server, path = endpoint("s3", region), f"/{self._bucket}{path}"
        if keys:
            sent = sign(keys, "s3", region, server + path, sent, data, method, self._time())
        reply = self._send(method, server, path, sent, data)
        if reply.status >= 300 and (home := reply.headers.get("x-amz-bucket-region", region)) != region:
            self._region = home
            raise Transient(f"{self.address} is in {home}, and not in {region}.", "Set AWS_REGION.")
        return reply
