"""A real Kubernetes API server on loopback. It has no kubelet and no controllers, so the tests play those."""

import base64
import contextlib
import json
import subprocess

from kit import conda
from kit.buildbot_master import eventually, free_port

# As kubeadm writes it.
KUBECONFIG = """\
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {authority}
    server: {server}
  name: default-cluster
contexts:
- context:
    cluster: default-cluster
    namespace: default
    user: default-auth
  name: default-context
current-context: default-context
kind: Config
preferences: {{}}
users:
- name: default-auth
  user:
    {user}
"""
# The first node's token, and one that is no node's.
TOKENS = 'node-secret,system:node:n1,1,"system:nodes"\nadmin-secret,ada,2,"system:masters"\n'


class Cluster:
    def __init__(self, folder):
        self.folder, self._port, self._processes = folder, free_port(), contextlib.ExitStack()
        self.server = f"https://127.0.0.1:{self._port}"
        self._kubectl = conda.program("kubernetes-client", "kubectl")

    def __enter__(self):
        self._sign("ca", "/CN=ca")
        self._sign("server", "/CN=server", "subjectAltName=IP:127.0.0.1,DNS:kubernetes")
        (self.folder / "tokens").write_text(TOKENS)
        (self.folder / "admin").write_text(self.kubeconfig("token: admin-secret"))
        etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        with self._processes:
            self._start(
                conda.program("etcd", "etcd"),
                f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peers}",
                "--unsafe-no-fsync --data-dir=etcd-data",
            )
            self._start(
                conda.program("kubernetes-server", "kube-apiserver"),
                f"--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={self._port}",
                "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24",
                "--tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt",
                "--service-account-key-file=ca.crt --service-account-signing-key-file=ca.key",
                "--service-account-issuer=test --token-auth-file=tokens --authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction --disable-admission-plugins=ServiceAccount",
            )
            eventually(lambda: self._run("get", "--raw=/readyz").returncode == 0, seconds=300)
            self._processes = self._processes.pop_all()
        return self

    def __exit__(self, *_):
        self._processes.close()

    def kubeconfig(self, user, server=None):
        return KUBECONFIG.format(authority=self.encoded("ca.crt"), server=server or self.server, user=user)

    def encoded(self, name):
        return base64.b64encode((self.folder / name).read_bytes()).decode()

    def kubectl(self, *arguments, given=None):
        done = self._run(*arguments, given=given and json.dumps(given))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def create(self, *objects):
        self.kubectl(
            "create", "--validate=false", "--filename=-", given={"apiVersion": "v1", "kind": "List", "items": objects}
        )

    def set_status(self, what, **status):
        self.kubectl("patch", what, "--subresource=status", "--patch", json.dumps({"status": status}))

    def add_node(self, name):
        """Gives a kubeconfig with its client certificate."""
        about = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        self.create({"apiVersion": "v1", "kind": "Node", "metadata": about, "status": status})
        self._sign(name, f"/O=system:nodes/CN=system:node:{name}", "extendedKeyUsage=clientAuth")
        certificate, key = self.encoded(f"{name}.crt"), self.encoded(f"{name}.key")
        return self.kubeconfig(f"client-certificate-data: {certificate}\n    client-key-data: {key}")

    def is_cordoned(self, node):
        return self.get("node", node)["spec"].get("unschedulable", False)

    def condition(self, node):
        (ours,) = (each for each in self.get("node", node)["status"]["conditions"] if each["type"] != "Ready")
        return ours["type"], ours["status"], ours["message"]

    def _run(self, *arguments, given=None):
        argv = [self._kubectl, "--kubeconfig=admin", "--cache-dir=cache", *arguments]
        return subprocess.run(argv, cwd=self.folder, input=given, capture_output=True, text=True, env={})

    def _sign(self, name, subject, extension=None):
        argv = f"openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj {subject}"
        argv += f" -keyout {name}.key -out {name}.crt"
        if extension:
            argv += f" -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext {extension}"
        subprocess.run(argv.split(), cwd=self.folder, check=True, capture_output=True)

    def _start(self, program, *options):
        with (self.folder / "log").open("a") as log:
            argv = [program, *" ".join(options).split()]
            process = subprocess.Popen(argv, cwd=self.folder, stdout=log, stderr=log, env={})
        self._processes.enter_context(process)
        self._processes.callback(process.kill)


def pod(name, node, controller=None, restart="Always", **metadata):
    if controller:
        owner = {"apiVersion": "apps/v1", "kind": controller, "name": name, "uid": name, "controller": True}
        metadata["ownerReferences"] = [owner]
    spec = {"nodeName": node, "restartPolicy": restart, "containers": [{"name": "main", "image": "none"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}
