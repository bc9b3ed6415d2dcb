"""Which certificates `pki.ca` accepts."""

import json
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID

from keelwright.config import load
from keelwright.errors import ClusterFileError
from keelwright.model.spec.cluster import ClusterSpec
from tests.unit.test_config_fields import SCHEMA, cluster

PEM = serialization.Encoding.PEM
SIGNER = ec.generate_private_key(ec.SECP256R1())
IS_CA = x509.BasicConstraints(ca=True, path_length=0)
SERVERS, CLIENTS = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH


def issued(*extensions, key=SIGNER, name="cluster", issuer="division"):
    """Long expired."""
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(f"CN={issuer}"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=datetime(2001, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(2002, 1, 1, tzinfo=UTC),
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=True)
    return {
        "cert": builder.sign(SIGNER, hashes.SHA256()).public_bytes(PEM).decode(),
        "key": key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    }


OURS = issued(IS_CA)
DIVISION = issued(IS_CA, name="division", issuer="root")["cert"]
ROOT = issued(IS_CA, name="root", issuer="root")["cert"]


@pytest.fixture
def read(tmp_path):
    def read(authority):
        (tmp_path / "cluster.yaml").write_text(cluster(pki=json.dumps({"ca": authority})))
        return load(tmp_path / "cluster.yaml")

    return read


@pytest.mark.parametrize(
    "authority",
    [
        OURS,
        issued(IS_CA, key=rsa.generate_private_key(65537, 2048)),
        issued(IS_CA, x509.ExtendedKeyUsage([SERVERS, CLIENTS]), key=ec.generate_private_key(ec.SECP384R1())),
    ],
    ids=["P-256", "RSA", "P-384"],
)
def test_an_intermediate_is_recorded_though_it_has_expired(read, authority):
    spec = read(authority)
    assert (spec.pki.ca.certificate, spec.pki.ca.key, spec.pki.ca.issuers) == (authority["cert"], authority["key"], "")
    assert ClusterSpec.model_validate_json(spec.model_dump_json()) == spec
    assert authority["key"].splitlines()[1] not in repr(spec)
    SCHEMA.validate(spec.model_dump(mode="json"))


def test_the_chain_may_follow_the_certificate_or_stand_apart(read, tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_text(OURS["cert"] + DIVISION)
    (tmp_path / "root.crt").write_text(ROOT)
    monkeypatch.setenv("CA_KEY", OURS["key"])
    authority = read({"cert": "ca.crt", "key": {"env": "CA_KEY"}, "chain": {"file": "root.crt"}}).pki.ca
    assert (authority.certificate, authority.issuers) == (OURS["cert"], DIVISION + ROOT)


UNFIT = [
    (issued(), "ca.cert", "not a CA certificate"),
    (issued(x509.BasicConstraints(ca=False, path_length=None)), "ca.cert", "not a CA certificate"),
    (issued(IS_CA, x509.KeyUsage(True, *[False] * 8)), "ca.cert", "keyCertSign"),
    (issued(IS_CA, x509.ExtendedKeyUsage([SERVERS])), "ca.cert", "clientAuth"),
    (issued(IS_CA, key=rsa.generate_private_key(65537, 1024)), "ca.cert", "too short"),
    (issued(IS_CA, key=ed25519.Ed25519PrivateKey.generate()), "ca.cert", "type of key"),
    (issued(IS_CA, key=ec.generate_private_key(ec.SECP256K1())), "ca.cert", "type of key"),
    (issued(x509.UnrecognizedExtension(ExtensionOID.BASIC_CONSTRAINTS, b"x")), "ca", "cannot be parsed"),
    (issued(IS_CA, key=ec.generate_private_key(ec.SECP256R1())) | {"cert": OURS["cert"]}, "ca.key", "does not belong"),
    ({"cert": OURS["cert"]}, "ca.key", "required"),
    (OURS | {"cert": OURS["cert"] + ROOT}, "ca.cert", "not its issuer"),
    (OURS | {"chain": ROOT + DIVISION}, "ca.chain", "not its issuer"),
    (OURS | {"chain": "missing.crt"}, "ca.chain", "No such file"),
]


@pytest.mark.parametrize(("authority", "field", "words"), UNFIT, ids=[row[2] for row in UNFIT])
def test_an_unfit_intermediate_is_one_problem(read, authority, field, words):
    with pytest.raises(ClusterFileError) as raised:
        read(authority)
    (problem,) = raised.value.problems
    assert problem.field == f"pki.{field}"
    assert words in problem.message
    assert problem.remedy
