"""The CAs and the certificates that they sign.

A component's key is derived from a secret seed in the record, and its certificate is signed deterministically. So a
certificate is a function of the cluster file and the record, and is compared and repaired like any other file. The seed
adds no risk, since the same record holds the CA keys.
"""

import base64
import hashlib
import hmac
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from keelwright.errors import InputError
from keelwright.model.certificates import Leaf
from keelwright.model.spec.cluster import Pki
from keelwright.model.state.record import EncryptionKey, KeyPair, Keys, Trust

_CA_LIFETIME = timedelta(days=3650)
# A host whose clock is behind the workstation's must accept a new certificate at once.
BACKDATE = timedelta(minutes=10)

_DEFAULTS = Pki()
_PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
_CURVE = ec.SECP256R1()
_PEM = serialization.Encoding.PEM


def new_keys(now: datetime, settings: Pki = _DEFAULTS) -> Keys:
    now = now.replace(microsecond=0)
    # RSA, because several services that federate service-account tokens take only RS256.
    signer = rsa.generate_private_key(65537, 2048)
    public = signer.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    # The names tell one generation from the next, in a bundle and in etcd's values.
    suffix = secrets.token_hex(4)
    authorities = {trust: _new_ca(f"{trust}-ca-{suffix}", now) for trust in Trust}
    if settings.ca:
        authorities[Trust.KUBERNETES] = _with_anchor(
            KeyPair(public=settings.ca.certificate, private=settings.ca.key), now
        )
    return Keys(
        authorities=authorities,
        service_account=KeyPair(public=public.decode(), private=_pem_of(signer)),
        encryption=(EncryptionKey(name=f"key-{suffix}", secret=base64.b64encode(secrets.token_bytes(32)).decode()),),
        leaf_seed=secrets.token_hex(32),
        leaves_valid_from=now - BACKDATE,
        leaves_valid_until=now + timedelta(seconds=settings.leaf_lifetime_seconds),
    )


@lru_cache(maxsize=4)
def bridge(former: KeyPair, present: KeyPair) -> str:
    """The current CA, cross-signed by the former. Clients of either CA accept a server that presents it."""
    return _as_signed_by(_signer(present), _signer(former))


def inherited(ca: KeyPair, now: datetime) -> KeyPair:
    """A CA that another tool created, with a self-signed anchor if it is an intermediate."""
    certificate = _signer(ca).certificate
    return ca if certificate.issuer == certificate.subject else _with_anchor(ca, now)


def as_der(certificates: str) -> bytes:
    """The first certificate of a PEM bundle."""
    return x509.load_pem_x509_certificate(certificates.encode()).public_bytes(serialization.Encoding.DER)


def derive(leaf: Leaf, keys: Keys, host_uid: str) -> KeyPair:
    """The same key for the same host and leaf name, and the same certificate for the same request."""
    material = hmac.digest(bytes.fromhex(keys.leaf_seed), f"{host_uid}/{leaf.name}".encode(), "sha512")
    scalar = int.from_bytes(material) % (_CURVE.group_order - 1) + 1
    return _issue(leaf, scalar, keys.authorities[leaf.trust], keys.leaves_valid_from, keys.leaves_valid_until)


def issue_fresh(leaf: Leaf, keys: Keys, now: datetime, lifetime: timedelta) -> KeyPair:
    """A certificate with a random key, for a person or for one run."""
    scalar = secrets.randbelow(_CURVE.group_order - 1) + 1
    return _issue(leaf, scalar, keys.authorities[leaf.trust], now - BACKDATE, now + lifetime)


def expiry_of(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def serial_of(certificate: str) -> int:
    return x509.load_pem_x509_certificate(certificate.encode()).serial_number


def key_digest_of(certificate: str) -> str:
    """It is the same for every certificate of one key."""
    key = x509.load_pem_x509_certificate(certificate.encode()).public_key()
    return x509.SubjectKeyIdentifier.from_public_key(key).digest.hex()


def encrypted(private_key: str, password: bytes) -> str:
    key = serialization.load_pem_private_key(private_key.encode(), None)
    protection = serialization.BestAvailableEncryption(password)
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, protection).decode()


@dataclass(frozen=True)
class _Signer:
    certificate: x509.Certificate
    key: _PrivateKey

    @property
    def key_id(self) -> x509.SubjectKeyIdentifier:
        """Chains are built by this id, and an imported CA may have computed it differently."""
        try:
            return self.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        except x509.ExtensionNotFound:
            return x509.SubjectKeyIdentifier.from_public_key(self.key.public_key())

    def sign(self, builder: x509.CertificateBuilder) -> str:
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(self.key_id)
        builder = builder.issuer_name(self.certificate.subject).add_extension(issuer_id, critical=False)
        # RSA's usual signature is deterministic as it is.
        deterministic = True if isinstance(self.key, ec.EllipticCurvePrivateKey) else None
        return builder.sign(self.key, hashes.SHA256(), ecdsa_deterministic=deterministic).public_bytes(_PEM).decode()


@lru_cache(maxsize=16)
def _signer(ca: KeyPair) -> _Signer:
    # Validating an RSA key is slow, and loading the cluster file has already done it.
    key = serialization.load_pem_private_key(ca.private.encode(), None, unsafe_skip_rsa_key_validation=True)
    assert isinstance(key, _PrivateKey)
    return _Signer(x509.load_pem_x509_certificate(ca.public.encode()), key)


def _with_anchor(ca: KeyPair, now: datetime) -> KeyPair:
    own = _signer(ca)
    start, end = own.certificate.not_valid_before_utc, own.certificate.not_valid_after_utc
    if not start <= now <= end:
        raise InputError(
            f"pki.ca: its certificate is valid from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC, and not now.",
            "Use a CA certificate that is valid now.",
        )
    return ca.model_copy(update={"anchor": _as_signed_by(own, own)})


def _as_signed_by(ca: _Signer, issuer: _Signer) -> str:
    certificate = ca.certificate
    serial = hashlib.sha256(certificate.signature + issuer.certificate.signature).digest()[:16]
    return issuer.sign(
        _certificate_for(ca.key, certificate.subject, is_ca=True, key_id=ca.key_id)
        .serial_number(int.from_bytes(serial) + 1)
        .not_valid_before(certificate.not_valid_before_utc)
        .not_valid_after(certificate.not_valid_after_utc)
    )


# A plan may render each host twice, and Kubernetes allows 5,000 nodes, each with four leaves.
@lru_cache(maxsize=32768)
def _issue(leaf: Leaf, scalar: int, ca: KeyPair, start: datetime, end: datetime) -> KeyPair:
    key, signer = ec.derive_private_key(scalar, _CURVE), _signer(ca)
    subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in leaf.groups]
    # X.509 suggests 64 characters at most, but `system:node:` and a host's name can be longer.
    subject.append(x509.NameAttribute(NameOID.COMMON_NAME, leaf.user, _validate=False))
    usages = [ExtendedKeyUsageOID.SERVER_AUTH] if leaf.serves else []
    usages += [ExtendedKeyUsageOID.CLIENT_AUTH] if leaf.is_client else []
    request = "\n".join((leaf.user, *leaf.groups, *leaf.serves, f"{start.timestamp()} {end.timestamp()}"))
    builder = (
        _certificate_for(key, x509.Name(subject), is_ca=False)
        .serial_number(int.from_bytes(hmac.digest(scalar.to_bytes(32), request.encode(), "sha256")[:16]) + 1)
        .not_valid_before(min(start, signer.certificate.not_valid_after_utc))
        .not_valid_after(min(end, signer.certificate.not_valid_after_utc))
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    )
    if leaf.serves:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_general_name, leaf.serves)), False)
    return KeyPair(public=signer.sign(builder), private=_pem_of(key))


def _new_ca(name: str, now: datetime) -> KeyPair:
    key = ec.generate_private_key(_CURVE)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    certificate = (
        _certificate_for(key, subject, is_ca=True)
        .issuer_name(subject)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(now + _CA_LIFETIME)
        .sign(key, hashes.SHA256())
    )
    return KeyPair(public=certificate.public_bytes(_PEM).decode(), private=_pem_of(key))


def _certificate_for(
    key: _PrivateKey, subject: x509.Name, *, is_ca: bool, key_id: x509.SubjectKeyIdentifier | None = None
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(key_id or x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _pem_of(key: _PrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
