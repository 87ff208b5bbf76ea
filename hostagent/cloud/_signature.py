"""Sign a request to AWS."""

import hashlib
import hmac
import time
from urllib.parse import urlsplit


def sign(
    keys: dict[str, str],
    service: str,
    where: str,
    url: str,
    headers: dict[str, str],
    body: bytes | None,
    method: str = "",
    at: float | None = None,
) -> dict[str, str]:
    """Signature Version 4, by default of a GET, or a POST of `body`. A query must be sorted and quoted."""
    now, parts = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(at)), urlsplit(url)
    content = hashlib.sha256(body or b"").hexdigest()
    headers = {**headers, "host": parts.netloc, "x-amz-date": now, "x-amz-content-sha256": content}
    if keys.get("Token"):
        headers["x-amz-security-token"] = keys["Token"]
    names = sorted(headers)
    lines = [f"{name}:{headers[name]}" for name in names]
    method = method or ("POST" if body else "GET")
    canonical = "\n".join([method, parts.path, parts.query, *lines, "", ";".join(names), content])
    scope = f"{now[:8]}/{where}/{service}/aws4_request"
    statement = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    key = f"AWS4{keys['SecretAccessKey']}".encode()
    for part in *scope.split("/"), statement:
        key = hmac.digest(key, part.encode(), "sha256")
    proof = f"Credential={keys['AccessKeyId']}/{scope}, SignedHeaders={';'.join(names)}, Signature={key.hex()}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {proof}"}
