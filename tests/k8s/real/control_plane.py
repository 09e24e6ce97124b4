"""A Kubernetes control plane on loopback. It has no scheduler or kubelet, so tests play those."""

import secrets
import subprocess
from contextlib import ExitStack, suppress

from tests.k8s.helpers import eventually, free_port, write_kubeconfig


class ControlPlane(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._token = secrets.token_hex()
        self._etcd = f"http://127.0.0.1:{free_port()}"
        self.certificate = folder / "tls.crt"
        self.port = free_port()
        self.admin_config = self.kubeconfig(self._token)

    def start(self):
        self._run(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -days 2"
            " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
        )
        self._run("openssl genrsa -out accounts.key 2048")
        (self._folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        peer = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            f"etcd --data-dir=etcd --listen-client-urls={self._etcd}"
            f" --advertise-client-urls={self._etcd} --listen-peer-urls={peer}"
            f" --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        )
        self.start_api_server(self.port)
        self._spawn(
            "kube-controller-manager --secure-port=0 --leader-elect=false --controllers=job",
            f"--kubeconfig={self.admin_config}",
        )

    def start_api_server(self, port):
        """Its watches end every few seconds, as they do every half hour or so by default."""
        server = self._spawn(
            f"kube-apiserver --etcd-servers={self._etcd} --secure-port={port}"
            " --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
            " --endpoint-reconciler-type=none --service-cluster-ip-range=127.1.0.0/24"
            " --tls-cert-file=tls.crt --tls-private-key-file=tls.key"
            " --token-auth-file=tokens.csv --authorization-mode=RBAC"
            f" --service-account-issuer=https://127.0.0.1:{self.port}"
            " --service-account-key-file=accounts.key"
            " --service-account-signing-key-file=accounts.key"
            " --min-request-timeout=2"
            " --watch-cache=false"  # With the cache, new watches fail on etcd 3.4.
        )

        def ready():
            assert server.poll() is None, (self._folder / "kube-apiserver.log").read_text()
            with suppress(RuntimeError):
                return self.kubectl("get", "--raw=/readyz", f"--server=https://127.0.0.1:{port}")

        eventually(ready, pause=0.3)
        return server

    def kubeconfig(self, token, port=None):
        path = self._folder / f"{secrets.token_hex(4)}.kubeconfig"
        server = f"https://127.0.0.1:{port or self.port}"
        return write_kubeconfig(path, server, token, self.certificate)

    def kubectl(self, *arguments):
        return self._run(
            "kubectl --cache-dir=cache", f"--kubeconfig={self.admin_config}", *arguments
        )

    def forget_versions_before(self, version):
        self._run(f"etcdctl --endpoints={self._etcd} compact {version}")

    def _run(self, command, *arguments):
        words = [*command.split(), *arguments]
        done = subprocess.run(
            words, cwd=self._folder, capture_output=True, text=True, timeout=60, check=False
        )
        if done.returncode:
            raise RuntimeError(f"{words[0]} failed: {done.stderr}")
        return done.stdout

    def _spawn(self, command, *arguments):
        with (self._folder / f"{command.split()[0]}.log").open("a") as log:
            process = subprocess.Popen(
                [*command.split(), *arguments], cwd=self._folder, stdout=log, stderr=log
            )
        self.enter_context(process)
        self.callback(process.kill)  # An API server takes a minute over SIGTERM.
        return process
