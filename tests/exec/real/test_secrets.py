"""Whom the proxy trusts, who trusts it, and where keys can go."""

import base64
import socket
import ssl
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest
import trustme

from gepa_stoppers import read_run
from gepa_stoppers_exec._certificates import Authority
from gepa_stoppers_exec._hosts import Host
from tests.meter.provider import KEY, Reply

pytestmark = pytest.mark.usefixtures("online")

KEPT = ("--stop", "max_cost=100", "--run-dir", "run")


def status_of(command, head):
    """Sends the start of a request straight to the proxy."""
    proxy = urlsplit(command.environment["HTTPS_PROXY"])
    with socket.create_connection((proxy.hostname, proxy.port), 30) as connection:
        connection.sendall(f"{head}\r\nHost: any\r\n\r\n".encode())
        return int(connection.recv(100).split()[1])


def test_a_host_that_cannot_exist_gets_400(session):
    proxy = urlsplit((command := session("--host", "*.llm.test")).environment["HTTPS_PROXY"])
    token = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    for target in ("CONNECT %a.llm.test:443", f"POST https://{'a' * 99}.test/"):
        head = f"{target} HTTP/1.1\r\nProxy-Authorization: Basic {token}"
        assert status_of(command, head) == 400
    assert "Traceback" not in command.end()[1]


def test_a_bad_certificate_upstream_is_refused_and_gets_no_request(session, internet, tmp_path):
    reached = []

    class Impostor(BaseHTTPRequestHandler):
        def do_POST(self):
            reached.append(self.path)

    internet.serve("api.openai.com", Impostor, internet.context("api.openai.com", trustme.CA()))
    internet.serve("api.x.ai", Impostor, internet.context("another.test"))
    command = session(*KEPT)
    for ask in (command.ask, command.ask_host, lambda: command.ask_host("api.x.ai")):
        with pytest.raises(httpx2.TransportError):
            ask()
    stderr = command.end()[1]
    for host in ("api.openai.com", "api.x.ai"):
        assert f"Cannot reach https://{host}: its certificate was refused" in stderr
    assert (reached, read_run(tmp_path / "run").result.cost) == ([], 0)


def test_a_caller_without_the_secret_gets_no_tunnel(session, internet):
    command = session(*KEPT)
    proxy = urlsplit(command.environment["HTTPS_PROXY"])

    def login(password):
        token = base64.b64encode(f"{proxy.username}:{password}".encode()).decode()
        return f"\r\nProxy-Authorization: Basic {token}"

    lines = ["CONNECT wiki.test:443", "CONNECT api.openai.com:443", "GET https://wiki.test/"]
    for line in lines:
        for header in ("", login(""), login(proxy.password[:-1])):
            assert status_of(command, f"{line} HTTP/1.1{header}") == 407
    assert not internet.asked
    assert status_of(command, f"{lines[0]} HTTP/1.1{login(proxy.password)}") == 200


def test_a_key_goes_only_where_the_program_sent_it(session, internet):
    command, provider = session(*KEPT), internet.provider
    placeholder = command.environment["OPENAI_API_KEY"]
    assert command.ask_host(key=placeholder).status_code == 200
    assert command.ask_host("unknown.test", key=placeholder).status_code == 401
    assert command.ask_host("api.anthropic.com", "messages", key="another").status_code == 401
    provider.script(Reply(status=307, headers={"Location": "https://api.x.ai/v1/responses"}))
    assert command.ask_host(key=placeholder).status_code == 307
    given_it = {each.headers["Host"] for each in provider.requests if KEY in str(each.headers)}
    assert (given_it, "api.x.ai" in internet.asked) == ({"api.openai.com"}, False)


def test_no_key_is_in_a_file_or_a_message_after_kill_9(session, environment, internet, tmp_path):
    environment["GITHUB_STEP_SUMMARY"] = str(tmp_path / "step.md")
    command = session(*KEPT, "--progress", "--json", "summary.json")
    internet.provider.script(Reply(f"Yours is {KEY}"), Reply(status=401, error=KEY))
    assert [command.ask_host().status_code for _ in range(2)] == [200, 401]
    with command.client() as client:
        client.post(f"https://api.openai.com/v1/batches?key={KEY}", json={})
    assert status_of(command, f"GET / HTTP/1.1\r\nAuthorization: {KEY}\x01") == 400
    command.process.kill()
    stderr = command.end()[1]

    folders = [tmp_path, Path(environment["HOME"]), Path(environment["TMPDIR"])]
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert {"journal.jsonl", "ssl_cert_file.pem", "exec-secret"} <= {file.name for file in files}
    password = urlsplit(command.environment["HTTPS_PROXY"]).password
    for content in (stderr.encode(), *(file.read_bytes() for file in files)):
        for secret in (KEY, "PRIVATE KEY", password):
            assert secret.encode() not in content


def test_a_client_that_rejects_our_certificate_spends_nothing_and_is_told_why(session, internet):
    command = session(*KEPT)
    python = "import requests, sys; requests.post(sys.argv[1], verify=sys.argv[2])"
    for done in (
        command.run(sys.executable, "-c", python, "https://api.openai.com", internet.roots),
        command.run("curl", "--cacert", internet.roots, "--json", "{}", "https://api.x.ai"),
    ):
        assert (done.returncode != 0, "certificate" in done.stderr) == (True, True)
    assert command.ask_host("api.anthropic.com", "messages").status_code == 200
    stderr = command.end()[1]
    for host, times in {"api.openai.com": 1, "api.x.ai": 1, "api.anthropic.com": 0}.items():
        assert stderr.count(f"did not accept exec's certificate for {host}") == times
    assert "SSL_CERT_FILE" in stderr
    assert "--no-intercept" in stderr
    assert internet.asked == ["api.anthropic.com"]


def test_each_trust_variable_keeps_its_own_roots_and_gains_ours(session, environment, tmp_path):
    names = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"]
    roots = {name: trustme.CA() for name in names}
    for name, authority in roots.items():
        (tmp_path / name).write_bytes(
            authority.cert_pem.bytes() + authority.private_key_pem.bytes()
        )
        environment[name] = str(tmp_path / name)
    given = session().environment
    bundles = {name: Path(given[name]).read_bytes() for name in names}
    [ours] = {bundle.rpartition(b"-----BEGIN")[2] for bundle in bundles.values()}
    for name, bundle in bundles.items():
        # It may have more, from this machine's pip.conf.
        assert [each for each in names if roots[each].cert_pem.bytes() in bundle] == [name]
        assert ours not in roots[name].cert_pem.bytes()
        assert b"PRIVATE KEY" not in bundle


def test_with_no_roots_of_its_own_a_client_gets_the_usual_ones_once(session, environment):
    del environment["SSL_CERT_FILE"]
    bundle = Path(session().environment["SSL_CERT_FILE"]).read_text().split("-----BEGIN")
    assert 100 < len(bundle) == len(set(bundle))


@pytest.mark.parametrize(
    ("host", "is_accepted"),
    [("llm.test", True), ("a.cloud.test", True), ("bank.test", False), ("10.0.0.1", False)],
)
def test_the_authority_can_vouch_only_for_the_hosts_of_models(tmp_path, host, is_accepted):
    authority = Authority([Host("llm.test"), Host("*.cloud.test")], tmp_path)
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    trusting = ssl.create_default_context(cadata=authority.certificate.decode())
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    client = trusting.wrap_bio(to_client, to_server, server_hostname=host)
    server = authority.server_context(host).wrap_bio(to_server, to_client, server_side=True)
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    if is_accepted:
        client.do_handshake()
    else:
        with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
            client.do_handshake()
