"""What is not for a model passes untouched, and through the user's own proxy."""

import base64
import hashlib
import subprocess
import sys
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from pathlib import Path

import httpx2
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from gepa_stoppers import read_run
from tests.exec.real.internet import ISSUER

pytestmark = pytest.mark.usefixtures("online")

FAR = ("--stop", "max_cost=100")
WHEEL = "tiny-1.0-py3-none-any.whl"


@pytest.fixture
def site(internet, tmp_path):
    """The folder that files.test serves. Only `private.pem` vouches for it: exec does not."""
    (folder := tmp_path / "site").mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "private.pem")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    internet.serve("files.test", handler, internet.context("files.test", authority))
    return folder


@pytest.fixture
def pip(site, environment):
    """The command that downloads a wheel from there."""
    with zipfile.ZipFile(site / WHEEL, "w") as wheel:
        about = "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0"
        wheel.writestr("tiny-1.0.dist-info/METADATA", about)
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0")
    del environment["REQUESTS_CA_BUNDLE"]
    options = ["--disable-pip-version-check", "--retries=0", "--no-index"]
    return [sys.executable, "-m", "pip", "download", *options, "-f", "https://files.test", "tiny"]


def test_git_clones(session, environment, site, tmp_path):
    def git(*words):
        subprocess.run(["git", "-C", site, *words], env=environment, check=True)

    (site / "README").write_text("Hello")
    git("init", "--quiet")
    git("add", "README")
    git("-c", "user.name=Me", "-c", "user.email=me@files.test", "commit", "--quiet", "-m", "Begin")
    git("update-server-info")
    clone = ["clone", "https://files.test/.git", tmp_path / "clone"]
    done = session(*FAR).run("git", "-c", f"http.sslCAInfo={tmp_path / 'private.pem'}", *clone)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "clone" / "README").read_text() == "Hello"


@pytest.mark.parametrize("told_by", ["REQUESTS_CA_BUNDLE", "PIP_CERT", "pip.conf"])
def test_pip_keeps_its_own_roots(finish, environment, pip, site, tmp_path, told_by):
    if told_by == "pip.conf":
        (folder := Path(environment["HOME"], ".config", "pip")).mkdir(parents=True)
        (folder / "pip.conf").write_text(f"[global]\ncert = {tmp_path / 'private.pem'}")
    else:
        environment[told_by] = str(tmp_path / "private.pem")
    done = finish("--", *pip)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / WHEEL).read_bytes() == (site / WHEEL).read_bytes()


def test_pips_cert_flag_counts_only_without_requests_variable_as_the_manual_says(finish, pip):
    pip += ["--cert", "private.pem"]
    assert finish("--", *pip).returncode == 1
    assert finish("--", "env", "-u", "REQUESTS_CA_BUNDLE", *pip).returncode == 0


def test_a_client_that_pins_its_servers_key_gets_that_key(session, internet, tmp_path):
    certificate = internet.authority.issue_cert("bank.test")
    certificate.configure_cert(context := internet.context("bank.test"))
    (tmp_path / "balance").write_text("12")
    internet.serve("bank.test", partial(SimpleHTTPRequestHandler, directory=tmp_path), context)
    key = x509.load_pem_x509_certificate(certificate.cert_chain_pems[0].bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    pin = f"sha256//{base64.b64encode(digest.digest()).decode()}"
    done = session(*FAR).run("curl", "--pinnedpubkey", pin, "https://bank.test/balance")
    assert done.stdout == "12", done.stderr


def test_a_gigabyte_passes_in_flat_memory(session, internet):
    class Large(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for _ in range(1000):
                self.wfile.write(bytes(1_000_000))

    def peak_kilobytes():
        status = Path(f"/proc/{command.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0])

    port, command = internet.serve("127.0.0.1", Large), session(*FAR)
    before = peak_kilobytes()
    # It goes through exec and no other proxy, to a reader that is slower than the server.
    download = f"curl --noproxy '' https://127.0.0.1:{port} | (sleep 1; wc -c)"
    assert command.run("sh", "-c", download).stdout.strip() == "1000000000"
    print(f"The peak grew by {peak_kilobytes() - before} kB.")
    assert peak_kilobytes() - before < 20_000


def test_a_server_on_loopback_is_reached_directly(session, provider, internet, environment):
    environment["HTTP_PROXY"] = environment["HTTPS_PROXY"]
    command = session(*FAR)
    for url in (provider.url, internet.provider.url):
        reached = command.run("curl", "-o", "/dev/null", "-w", "%{remote_port} %{http_code}", url)
        assert reached.stdout == f"{url.rpartition(':')[2]} 404"


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_calls_and_tunnels_go_through_the_users_own_proxy(
    session, environment, internet, tmp_path, scheme
):
    del environment["HTTPS_PROXY"]
    environment["ALL_PROXY" if scheme == "socks5" else "https_proxy"] = internet.proxies[scheme]
    command = session(*FAR, "--run-dir", "run")
    assert [command.ask().status_code, command.ask_host(stream=True).status_code] == [200, 200]
    page = command.run("curl", "--verbose", "https://wiki.test")
    assert ("Invalid URL" in page.stdout, f"O={ISSUER}" in page.stderr) == (True, True)
    assert set(internet.asked) == {"api.openai.com", "wiki.test"}
    assert not any("Proxy-Authorization" in each.headers for each in internet.provider.requests)
    assert "Traceback" not in command.end()[1]
    assert read_run(tmp_path / "run").result.cost == pytest.approx(internet.provider.cost)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_refuses_us_costs_nothing_and_its_password_is_not_shown(
    session, environment, internet, tmp_path, scheme
):
    environment["HTTPS_PROXY"] = internet.proxies[scheme].replace("made-up", "mistyped")
    command = session(*FAR, "--run-dir", "run")
    for host in ("api.openai.com", "wiki.test"):
        with pytest.raises(httpx2.TransportError):
            command.ask_host(host)
    stderr = command.end()[1]
    assert "Cannot reach https://api.openai.com: your proxy" in stderr
    assert "mistyped" not in stderr
    assert [(it.outcome, it.cost) for it in read_run(tmp_path / "run").calls] == [("failed", 0)]


def test_plain_http_keeps_its_exemption_when_ours_replaces_no_proxy(session, environment, provider):
    environment |= {"http_proxy": environment["HTTPS_PROXY"], "NO_PROXY": "*"}
    done = session(*FAR).run("curl", "--noproxy", "", provider.url)
    assert "Invalid URL" in done.stdout  # The user's proxy takes no plain HTTP.
