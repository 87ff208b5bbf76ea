"""Metadata servers, buckets and secret stores on loopback. They check identities, and can be told to misbehave."""

import base64
import http.client
import http.server
import json
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

GOOGLE_TOKEN = "ya29.for-the-tests"
AWS_KEYS = {"AccessKeyId": "ASIAFORTHETESTS", "SecretAccessKey": "role-key", "Token": "role-token"}
# The request is carried out, and half of its reply is sent, or none.
CUT, LOST = "cut", "lost"


class GcsBucket:
    """gs://bots, with generations and short pages."""

    def __init__(self):
        # By name: the content, and the generation, which is the time in microseconds.
        self.objects = {}
        # GCS wants a second.
        self.seconds_between_writes = 0
        self._lock = threading.Lock()

    def reply(self, method, path, body):
        url = urlsplit(path)
        fields = dict(parse_qsl(url.query))
        name = fields.get("name") or unquote(url.path.partition("/o/")[2])
        with self._lock:
            if not name:
                return self._page(fields["prefix"], fields.get("pageToken", ""))
            content, generation = self.objects.get(name, (None, 0))
            if method == "POST":
                if int(fields.get("ifGenerationMatch", generation)) != generation:
                    return 412
                if time.time() < generation / 1e6 + self.seconds_between_writes:
                    return 429
                self.objects[name] = body, time.time_ns() // 1000
                return {"name": name}
            if content is None:
                return 404
            if method == "DELETE":
                del self.objects[name]
                return 204
            return 200, content, {"X-Goog-Generation": generation}

    def _page(self, prefix, after):
        names = sorted(name for name in self.objects if name.startswith(prefix) and name > after)
        times = (time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(self.objects[name][1] / 1e6)) for name in names)
        items = [{"name": name, "updated": when} for name, when in zip(names[:5], times, strict=False)]
        return ({"items": items} if items else {}) | ({"nextPageToken": names[4]} if names[5:] else {})


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256


class Cloud:
    def __init__(self):
        # Served at /files/NAME, and as gs://bucket/NAME.
        self.files = {}
        self.secrets = {}
        # GCE's instance attributes, and EC2's tags.
        self.attributes = {}
        self.guest_attributes = {}
        # Whether a spot instance has been given its notice.
        self.is_reclaiming = False
        # For a word in a path: what to do before a good reply. A status, CUT, LOST, or (status, body).
        self.faults = {}
        self.requests = []
        self.imds_token = "first-token"
        self.aws_keys = AWS_KEYS
        self.gcs = GcsBucket()
        # The S3 server that requests for s3://bots are passed to, and the headers that are dropped on the way.
        self.s3, self.dropped = None, ()
        cloud = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                cloud.requests.append((self.path, self.headers))
                fault = next((f.pop(0) for word, f in cloud.faults.items() if word in self.path and f), None)
                reply = (
                    cloud._reply(self.command, self.path, self.headers, body) if fault in (None, CUT, LOST) else fault
                )
                if fault == LOST:
                    return
                reply = (reply, "") if isinstance(reply, int) else reply if isinstance(reply, tuple) else (200, reply)
                status, content, headers = (*reply, {})[:3]
                content = json.dumps(content) if isinstance(content, dict) else content
                content = content.encode() if isinstance(content, str) else content
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content[: len(content) // 2] if fault == CUT else content)

            do_GET = do_PUT = do_POST = do_DELETE = do_CONNECT = answer

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def serve(self, name, content):
        self.files[name] = content
        return f"{self.url}/files/{name}"

    def asked_for(self, word):
        return sum(word in path for path, _ in self.requests)

    def environment(self, provider=None, aws=None):
        """Every service has an address here, so that nothing can fall back on a real one."""
        metadata = {
            "gce": {"GCE_METADATA_HOST": self.address},
            "ec2": {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url, "AWS_EC2_METADATA_DISABLED": "false"},
        }
        services = {"STORAGE_EMULATOR_HOST": self.url, "CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER": self.url}
        return {**metadata.get(provider, {}), **services, "AWS_ENDPOINT_URL": aws or self.url}

    def _reply(self, method, path, headers, body):
        first, _, rest = path[1:].partition("/")
        if first == "files":
            return self.files.get(unquote(rest.partition("?")[0]), 404)
        if first == "computeMetadata":
            return self._gce(method, rest[3:], body) if headers["Metadata-Flavor"] == "Google" else 403
        if first == "latest":
            return self._ec2(method, rest, headers)
        if path.startswith("/bots") and self.s3:
            return self._pass_on(method, path, headers, body)
        if headers["Authorization"] != f"Bearer {GOOGLE_TOKEN}":
            return 401
        if "/storage/v1/b/bots/" in path:
            return self.gcs.reply(method, path, body)
        if first == "storage":
            return self.files.get(unquote(path.removeprefix("/storage/v1/b/bucket/o/").removesuffix("?alt=media")), 404)
        value = self.secrets.get(rest.removesuffix(":access"))
        return {"payload": {"data": base64.b64encode(value.encode()).decode()}} if value else 404

    def _pass_on(self, method, path, headers, body):
        server = http.client.HTTPConnection(urlsplit(self.s3).netloc)
        server.request(method, path, body, {name: value for name, value in headers.items() if name not in self.dropped})
        with server.getresponse() as reply:
            return reply.status, reply.read(), {"ETag": reply.headers["ETag"]} if reply.headers["ETag"] else {}

    def _gce(self, method, path, body):
        if method == "PUT":
            self.guest_attributes[path.removeprefix("instance/guest-attributes/")] = body.decode()
            return ""
        return {
            "instance/id": "4520031799277581759",
            "instance/name": "bot-gce",
            "instance/machine-type": "projects/12/machineTypes/n2-standard-8",
            "instance/zone": "projects/12/zones/us-central1-a",
            "instance/attributes/?recursive=true": self.attributes,
            "instance/service-accounts/default/token": {"access_token": GOOGLE_TOKEN, "expires_in": 3599},
            "instance/scheduling/preemptible": "TRUE",
            "instance/preempted": str(self.is_reclaiming).upper(),
            "project/project-id": "bots",
        }.get(path, 404)

    def _ec2(self, method, path, headers):
        if (method, path) == ("PUT", "api/token"):
            return self.imds_token if headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400
        if headers["X-aws-ec2-metadata-token"] != self.imds_token:
            return 401
        identity = {"instanceId": "i-0abc", "instanceType": "c6i.4xlarge", "availabilityZone": "us-east-1b"}
        return {
            "dynamic/instance-identity/document": {**identity, "region": "us-east-1"},
            "meta-data/placement/region": "us-east-1",
            "meta-data/iam/security-credentials/": "bot-role",
            "meta-data/iam/security-credentials/bot-role": self.aws_keys,
            "meta-data/instance-life-cycle": "spot",
            "meta-data/spot/instance-action": {"action": "terminate"} if self.is_reclaiming else 404,
            "meta-data/tags/instance": "\n".join(self.attributes) or 404,
            **{f"meta-data/tags/instance/{name}": value for name, value in self.attributes.items()},
        }.get(path, 404)
