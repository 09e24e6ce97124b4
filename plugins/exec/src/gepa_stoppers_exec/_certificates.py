"""The certificate authority that is made for one run."""

from __future__ import annotations

import ipaddress
import secrets
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ._hosts import Host, address_of

_PEM = serialization.Encoding.PEM
_LIFETIME = timedelta(days=365)
_EVERY_ADDRESS = [x509.IPAddress(ipaddress.ip_network(each)) for each in ("0.0.0.0/0", "::/0")]


class Authority:
    """Its key is only ever in memory, and it can vouch only for the hosts that it is made for."""

    def __init__(self, hosts: Sequence[Host], folder: Path) -> None:
        self._folder = folder
        self._key, self._server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._name = _named(f"gepa-stoppers exec {secrets.token_hex(4)}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        permitted = [_subtree(domain) for domain in sorted({host.domain for host in hosts})]
        # A kind of name of which none is permitted would have no constraint at all.
        has_addresses = any(isinstance(each, x509.IPAddress) for each in permitted)
        usage = dict.fromkeys(("digital_signature", "key_cert_sign", "crl_sign"), True)
        usage |= dict.fromkeys(("content_commitment", "key_agreement", "key_encipherment"), False)
        usage |= dict.fromkeys(("data_encipherment", "encipher_only", "decipher_only"), False)
        self.certificate = self._sign(
            self._name,
            self._key,
            x509.BasicConstraints(ca=True, path_length=0),
            x509.KeyUsage(**usage),
            x509.NameConstraints(permitted, None if has_addresses else _EVERY_ADDRESS),
        )

    def server_context(self, host: str) -> ssl.SSLContext:
        if host not in self._contexts:
            self._contexts[host] = self._new_context(host)
        return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        address = address_of(host)
        certificate = self._sign(
            _named("A model behind gepa-stoppers exec"),
            self._server_key,
            x509.SubjectAlternativeName(
                [x509.IPAddress(address) if address else x509.DNSName(host)]
            ),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        # `ssl` loads a key only from a file. So the server's is there for a moment, encrypted.
        password, path = secrets.token_hex(32).encode(), self._folder / "server.pem"
        encryption = serialization.BestAvailableEncryption(password)
        key = self._server_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        try:
            path.write_bytes(certificate + key)
            context.load_cert_chain(path, password=password)
        finally:
            path.unlink(missing_ok=True)
        return context

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + _LIFETIME,
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            # A client that does not know of name constraints would reject critical ones.
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _subtree(domain: str) -> x509.GeneralName:
    address = address_of(domain)
    return x509.IPAddress(ipaddress.ip_network(address)) if address else x509.DNSName(domain)
