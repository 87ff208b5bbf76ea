"""Read a secret from AWS's Parameter Store."""

import json

from hostagent.base.errors import Failure
from hostagent.base.retry import Transient
from hostagent.base.web import Refused, request

from ._signature import sign


def parameter(name: str, keys: dict[str, str], region: str, endpoint: str) -> bytes:
    url, question = f"{endpoint}/", json.dumps({"Name": name, "WithDecryption": True}).encode()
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
