"""What a modelled process presents and accepts, read from the real PEM and JSON text of its files."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from keelwright.model import paths

_SIGNING_KEY, _TOKEN_KEYS, _ENCRYPTION = (f"{paths.PKI}/{name}" for name in ("sa.key", "sa.pub", "encryption.json"))
# It is there to sign with, and nothing is judged by it.
_SIGNING_CA = f"{paths.PKI}/signing-ca.crt"


class Ca(NamedTuple):
    # Which of the three kinds of trust it is for.
    realm: str
    name: str


class Certificate(NamedTuple):
    path: str
    # Any one of these will do: its issuer, and those that vouch for that in its chain.
    authorities: frozenset[Ca]
    expiry: datetime
    serves: frozenset[str]
    serial: int


class Credentials(NamedTuple):
    certificates: tuple[Certificate, ...]
    trusted: frozenset[Ca]
    # Public keys, as PEM.
    signs_tokens_with: str | None
    token_keys: frozenset[str]
    # By name. It writes with the first.
    encryption_keys: tuple[str, ...]


def credentials_in(texts: Mapping[str, str]) -> Credentials:
    """`texts` are by path."""
    pems = {path: text for path, text in texts.items() if text.startswith("-----BEGIN CERT")}
    held = [_read(path, text) for path, text in pems.items() if path != _SIGNING_CA]
    return Credentials(
        certificates=tuple(each for each in held if isinstance(each, Certificate)),
        trusted=frozenset().union(*(each for each in held if isinstance(each, frozenset))),
        signs_tokens_with=_public_half(texts[_SIGNING_KEY]) if texts.get(_SIGNING_KEY) else None,
        token_keys=frozenset(re.findall(r"-----BEGIN[^-]*-----[^-]*-----END[^-]*-----\n", texts.get(_TOKEN_KEYS, ""))),
        encryption_keys=_key_names(texts[_ENCRYPTION]) if texts.get(_ENCRYPTION) else (),
    )


@cache
def _read(path: str, text: str) -> Certificate | frozenset[Ca]:
    chain = x509.load_pem_x509_certificates(text.encode())
    extensions = {type(each.value): each.value for each in chain[0].extensions}
    if extensions[x509.BasicConstraints].ca:
        return frozenset(_ca(each.subject) for each in chain)
    serves = frozenset(str(name.value) for name in extensions.get(x509.SubjectAlternativeName, ()))
    issuers = frozenset(_ca(each.issuer) for each in chain)
    return Certificate(path, issuers, chain[0].not_valid_after_utc, serves, chain[0].serial_number)


def _ca(subject: x509.Name) -> Ca:
    name = subject.rfc4514_string().removeprefix("CN=")
    return Ca(name.partition("-ca")[0], name)


@cache
def _public_half(private: str) -> str:
    key = serialization.load_pem_private_key(private.encode(), None, unsafe_skip_rsa_key_validation=True).public_key()
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def _key_names(configuration: str) -> tuple[str, ...]:
    (resource,) = json.loads(configuration)["resources"]
    return tuple(key["name"] for provider in resource["providers"] for key in provider["secretbox"]["keys"])
