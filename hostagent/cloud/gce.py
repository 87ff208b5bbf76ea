"""Google Compute Engine, Cloud Storage and Secret Manager."""

import base64
import json
import os
from typing import TYPE_CHECKING
from urllib.parse import quote

from hostagent.base.errors import Failure
from hostagent.base.retry import Transient

from . import Cloud, _metadata, this_cloud

if TYPE_CHECKING:
    from hostagent.base.web import Body


class Gce(Cloud):
    object_scheme, secret_scheme = "gs", "gcp-secret"
    script_limit = 262_144
    shell_publisher = """\
    server=${GCE_METADATA_HOST:-}
    grep -qs 'Google Compute Engine' /sys/class/dmi/id/product_name && server=${server:-169.254.169.254}
    [ -z "$server" ] || for entry in "summary=$line" status=failed; do
        curl -sf -m 5 --noproxy '*' -X PUT -H 'Metadata-Flavor: Google' --data-binary "${entry#*=}" -o /dev/null \\
            "http://$server/computeMetadata/v1/instance/guest-attributes/hostagent/${entry%%=*}"
    done"""

    def is_configured(self) -> bool:
        return bool(os.environ.get("GCE_METADATA_HOST"))

    def is_detected(self) -> bool:
        return _metadata.dmi("product_name") == "Google Compute Engine"

    def instance(self) -> dict[str, str]:
        keys = {"id": "id", "name": "name", "type": "machine-type", "zone": "zone"}
        found = {name: self._ask(f"instance/{key}").rpartition("/")[2] for name, key in keys.items()}
        return found | {"region": found["zone"].rpartition("-")[0]}

    def settings(self, prefix: str) -> dict[str, str]:
        return dict(json.loads(self._ask("instance/attributes/?recursive=true") or "{}"))

    def may_be_reclaimed(self) -> bool:
        return self._ask("instance/scheduling/preemptible").strip().upper() != "FALSE"

    def is_being_reclaimed(self) -> bool:
        return self._ask("instance/preempted").strip().upper() == "TRUE"

    def publish(self, name: str, value: str) -> None:
        try:
            self._ask(f"instance/guest-attributes/hostagent/{name}", value)
        except Failure as failure:
            failure.fix = "They need enable-guest-attributes=TRUE."
            raise failure.at("no guest attribute was written") from None

    def open_object(self, bucket: str, name: str) -> "Body":
        url = f"{storage_server()}/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media"
        return self._open(url, f"gs://{bucket}/{name}", "roles/storage.objectViewer")

    def secret(self, name: str) -> bytes:
        """NAME, PROJECT/NAME, PROJECT/NAME/VERSION, or the whole projects/.../secrets/... name."""
        parts = name.split("/")
        if parts[0] == "projects" and parts[2:3] == ["secrets"]:
            parts = parts[1::2]
        if this_cloud() is not self:
            raise Failure("this host is not on GCE, so it has no Google identity.", "Use another kind of secret.")
        if len(parts) == 1:
            parts.insert(0, self._ask("project/project-id"))
        project, entry, version = map(quote, [*parts, "latest"][:3])
        named = os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER")
        server = (named or "https://secretmanager.googleapis.com").rstrip("/")
        url = f"{server}/v1/projects/{project}/secrets/{entry}/versions/{version}:access"
        with self._open(url, f"gcp-secret:{name}", "roles/secretmanager.secretAccessor") as body:
            return base64.b64decode(json.loads(body.read())["payload"].get("data", ""))

    def authorization(self) -> dict[str, str]:
        """The header. Without a service account a request is anonymous, which a public bucket accepts."""
        token = os.environ.get("CLOUDSDK_AUTH_ACCESS_TOKEN")
        if not token and isinstance(this_cloud(), Gce):
            token = json.loads(self._ask("instance/service-accounts/default/token") or "{}").get("access_token")
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _ask(self, path: str, value: str | None = None) -> str:
        url = f"http://{os.environ.get('GCE_METADATA_HOST') or _metadata.ADDRESS}/computeMetadata/v1/{path}"
        return _metadata.ask("GET" if value is None else "PUT", url, {"Metadata-Flavor": "Google"}, value) or ""

    def _open(self, url: str, label: str, permission: str) -> "Body":
        from hostagent.base.web import Refused, request

        headers = self.authorization()
        try:
            return request(url, headers, label=label)
        except Refused as refusal:
            if refusal.status in (401, 403):
                refusal.fix = f"Give the instance a service account with {permission}, and the cloud-platform scope."
            if refusal.status == 401 and headers:  # it may have expired on the way
                raise Transient(refusal.cause, refusal.fix) from None
            raise


def storage_server() -> str:
    return (os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com").rstrip("/")
