"""Certificate authorities and the certificates that they sign.

A component's key is derived from a secret seed in the record, and its certificate is signed
deterministically. So every file on a host is a function of the cluster file and the record, and a
certificate is compared, repaired and resumed like any other file. Whoever has the seed has the
authorities' keys too, so it opens nothing more.
"""

import base64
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

from keelwright.model.certificates import Leaf
from keelwright.model.record import EncryptionKey, KeyPair, Keys, Trust

AUTHORITY_LIFETIME = timedelta(days=3650)
LEAF_LIFETIME = timedelta(days=365)
# A host whose clock is behind the workstation's must accept a new certificate at once.
BACKDATE = timedelta(minutes=10)

_CURVE = ec.SECP256R1()
_PEM = serialization.Encoding.PEM


def new_keys(now: datetime) -> Keys:
    now = now.replace(microsecond=0)
    # RSA, because several services that federate service-account tokens take only RS256.
    signer = rsa.generate_private_key(65537, 2048)
    public = signer.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return Keys(
        authorities={trust: _new_authority(f"{trust}-ca", now) for trust in Trust},
        service_account=KeyPair(public=public.decode(), private=_pem_of(signer)),
        encryption=(EncryptionKey(name="key1", secret=base64.b64encode(secrets.token_bytes(32)).decode()),),
        leaf_seed=secrets.token_hex(32),
        leaves_valid_from=now - BACKDATE,
        leaves_valid_until=now + LEAF_LIFETIME,
    )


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


def encrypted(private_key: str, password: bytes) -> str:
    key = serialization.load_pem_private_key(private_key.encode(), None)
    protection = serialization.BestAvailableEncryption(password)
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, protection).decode()


@dataclass(frozen=True)
class _Signer:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


@lru_cache(maxsize=16)
def _signer(authority: KeyPair) -> _Signer:
    key = serialization.load_pem_private_key(authority.private.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return _Signer(x509.load_pem_x509_certificate(authority.public.encode()), key)


@lru_cache(maxsize=1024)
def _issue(leaf: Leaf, scalar: int, authority: KeyPair, start: datetime, end: datetime) -> KeyPair:
    key, signer = ec.derive_private_key(scalar, _CURVE), _signer(authority)
    subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in leaf.groups]
    # X.509 suggests 64 characters at most, but `system:node:` and a host's name can be longer.
    subject.append(x509.NameAttribute(NameOID.COMMON_NAME, leaf.user, _validate=False))
    usages = [ExtendedKeyUsageOID.SERVER_AUTH] if leaf.serves else []
    usages += [ExtendedKeyUsageOID.CLIENT_AUTH] if leaf.is_client else []
    request = "\n".join((leaf.user, *leaf.groups, *leaf.serves, f"{start.timestamp()} {end.timestamp()}"))
    builder = (
        _certificate_for(key, x509.Name(subject), is_authority=False)
        .issuer_name(signer.certificate.subject)
        .serial_number(int.from_bytes(hmac.digest(scalar.to_bytes(32), request.encode(), "sha256")[:16]) + 1)
        .not_valid_before(start)
        .not_valid_after(min(end, signer.certificate.not_valid_after_utc))
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.key.public_key()), False)
    )
    if leaf.serves:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_general_name, leaf.serves)), False)
    certificate = builder.sign(signer.key, hashes.SHA256(), ecdsa_deterministic=True)
    return KeyPair(public=certificate.public_bytes(_PEM).decode(), private=_pem_of(key))


def _new_authority(name: str, now: datetime) -> KeyPair:
    key = ec.generate_private_key(_CURVE)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    certificate = (
        _certificate_for(key, subject, is_authority=True)
        .issuer_name(subject)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(now + AUTHORITY_LIFETIME)
        .sign(key, hashes.SHA256())
    )
    return KeyPair(public=certificate.public_bytes(_PEM).decode(), private=_pem_of(key))


def _certificate_for(
    key: ec.EllipticCurvePrivateKey, subject: x509.Name, *, is_authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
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
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _pem_of(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
