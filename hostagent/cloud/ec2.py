"""Amazon EC2, S3 and Parameter Store."""

import json
import os
from typing import TYPE_CHECKING
from urllib.parse import quote

from hostagent.base.errors import Failure
from hostagent.base.retry import Transient

from . import Cloud, _metadata, this_cloud
from ._signature import sign

if TYPE_CHECKING:
    from hostagent.base.web import Body

_ENDPOINT, _DISABLED = "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_EC2_METADATA_DISABLED"


class Ec2(Cloud):
    object_scheme, secret_scheme = "s3", "aws-ssm"
    _token = ""

    def is_configured(self) -> bool:
        return bool(os.environ.get(_ENDPOINT))

    def is_detected(self) -> bool:
        # Older instances are told by their id, but that of any other machine starts the same way once in 4,096.
        vendor = _metadata.dmi("sys_vendor")
        return vendor == "Amazon EC2" or (vendor == "Xen" and _metadata.dmi("product_uuid").lower().startswith("ec2"))

    def instance(self) -> dict[str, str] | None:
        if _is_disabled():
            return None
        document = json.loads(self._ask("dynamic/instance-identity/document") or "{}")
        keys = {"id": "instanceId", "name": "instanceId", "type": "instanceType", "zone": "availabilityZone"}
        return {name: document.get(key, "") for name, key in (keys | {"region": "region"}).items()}

    def settings(self, prefix: str) -> dict[str, str]:
        try:
            names = self._ask("meta-data/tags/instance").split()
        except _metadata.SwitchedOff:
            return {}
        return {name: self._ask(f"meta-data/tags/instance/{name}") for name in names if name.startswith(prefix)}

    def may_be_reclaimed(self) -> bool:
        return not _is_disabled() and self._ask("meta-data/instance-life-cycle").strip() != "on-demand"

    def is_being_reclaimed(self) -> bool:
        return bool(self._ask("meta-data/spot/instance-action"))

    def user_data(self, script: str) -> str:
        """cloud-init runs plain user data only once for each instance."""
        return (
            'Content-Type: multipart/mixed; boundary="==hostagent=="\nMIME-Version: 1.0\n\n--==hostagent==\n'
            'Content-Type: text/x-shellscript-per-boot; charset="us-ascii"\n'
            f'Content-Disposition: attachment; filename="hostagent.sh"\n\n{script}\n--==hostagent==--\n'
        )

    def open_object(self, bucket: str, name: str, region: str = "") -> "Body":
        from hostagent.base.web import Refused, request

        keys, here = self.credentials(), region or self.region()
        url = f"{endpoint('s3', here)}/{bucket}/{quote(name)}"
        try:
            return request(url, keys and sign(keys, "s3", here, url, {}, None), label=f"s3://{bucket}/{name}")
        except Refused as refusal:
            if not region and (home := refusal.headers.get("x-amz-bucket-region", here)) != here:
                return self.open_object(bucket, name, home)
            if refusal.status in (401, 403):
                refusal.fix = "Check the name, and that the instance has a role that allows s3:GetObject on it."
            raise

    def secret(self, name: str) -> bytes:
        from hostagent.base.web import Refused, request

        if not (keys := self.credentials()):
            raise Failure("this host has no AWS identity.", "Give the instance a role that allows ssm:GetParameter.")
        region = name.split(":")[3] if name.startswith("arn:") and name.count(":") > 4 else self.region()
        url, question = f"{endpoint('ssm', region)}/", json.dumps({"Name": name, "WithDecryption": True}).encode()
        headers = {"content-type": "application/x-amz-json-1.1", "x-amz-target": "AmazonSSM.GetParameter"}
        signed = sign(keys, "ssm", region, url, headers, question)
        try:
            with request(url, signed, method="POST", data=question, label=f"aws-ssm:{name}") as body:
                return str(json.loads(body.read())["Parameter"]["Value"]).encode()
        except Refused as refusal:  # this service says everything with a 400
            if "Throttling" in refusal.text or "ExpiredToken" in refusal.text:
                raise Transient(refusal.cause, "Parameter Store is busy: run again later.") from None
            if "NotFound" in refusal.text:
                raise Failure(f"there is no parameter {name} in {region}.", "Check the name and the region.") from None
            raise Failure(refusal.cause, "Let the instance's role use ssm:GetParameter, and kms:Decrypt.") from None

    def _ask(self, path: str) -> str:
        if _is_disabled():
            raise _metadata.SwitchedOff(f"{_DISABLED} is true, so the metadata service may not be asked.", "Unset it.")
        server = (os.environ.get(_ENDPOINT) or f"http://{_metadata.ADDRESS}").rstrip("/")
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
        self._token = self._token or _metadata.ask("PUT", f"{server}/latest/api/token", lifetime) or ""
        try:
            return _metadata.ask("GET", f"{server}/latest/{path}", {"X-aws-ec2-metadata-token": self._token}) or ""
        except _metadata.Unauthorised:
            self._token = ""
            raise

    def region(self) -> str:
        named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return named or (isinstance(this_cloud(), Ec2) and self._ask("meta-data/placement/region")) or "us-east-1"

    def credentials(self) -> dict[str, str] | None:
        if key := os.environ.get("AWS_ACCESS_KEY_ID"):
            private, token = (os.environ.get(f"AWS_{name}", "") for name in ("SECRET_ACCESS_KEY", "SESSION_TOKEN"))
            return {"AccessKeyId": key, "SecretAccessKey": private, "Token": token}
        roles = "meta-data/iam/security-credentials/"
        role = isinstance(this_cloud(), Ec2) and self._ask(roles)
        return json.loads(self._ask(roles + role.split()[0]) or "null") if role else None


def _is_disabled() -> bool:
    return os.environ.get(_DISABLED, "").strip().lower() == "true"


def endpoint(service: str, region: str) -> str:
    named = os.environ.get(f"AWS_ENDPOINT_URL_{service.upper()}") or os.environ.get("AWS_ENDPOINT_URL")
    return (named or f"https://{service}.{region}.amazonaws.com{'.cn' * region.startswith('cn-')}").rstrip("/")
