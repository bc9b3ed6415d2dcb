"""Certificates, judged by OpenSSL in a handshake wherever it has an opinion."""

import itertools
import ssl
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from keelwright import pki
from keelwright.clients.tls import tls_context
from keelwright.errors import InputError
from keelwright.model.certificates import Leaf
from keelwright.model.spec.cluster import Pki
from keelwright.model.state.record import Keys, Trust
from tests.unit.authorities import intermediate
from tests.unit.samples import NOW, keys

SERVER = Leaf("apiserver", Trust.KUBERNETES, "kube-apiserver", serves=("api.test", "192.0.2.10"), is_client=False)
CLIENT = Leaf("admin", Trust.KUBERNETES, "alice", ("ops", "dev"))
DAY = timedelta(days=1)


def derive(leaf, host="host-1"):
    return pki.derive(leaf, keys(), host)


def parsed(pair):
    return x509.load_pem_x509_certificate(pair.public.encode())


@pytest.fixture
def handshake(tmp_path):
    """Mutual TLS in memory. Returns the client's certificate as the server saw it."""

    def context(protocol, pair, ca):
        made = ssl.SSLContext(protocol)
        made.verify_mode = ssl.CERT_REQUIRED
        made.verify_flags |= ssl.VERIFY_X509_STRICT
        made.load_verify_locations(cadata=ca.public)
        (tmp_path / "pair.pem").write_text(pair.public + pair.private)
        made.load_cert_chain(tmp_path / "pair.pem")
        return made

    def shake(server, client, *, name="api.test", ca=None):
        ca = ca or keys().authorities[Trust.KUBERNETES]
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        caller = context(ssl.PROTOCOL_TLS_CLIENT, client, ca).wrap_bio(down, up, server_hostname=name)
        callee = context(ssl.PROTOCOL_TLS_SERVER, server, ca).wrap_bio(up, down, server_side=True)
        for side in (caller, callee) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        return callee.getpeercert()

    return shake


@pytest.mark.parametrize("trust", Trust)
@pytest.mark.parametrize("name", SERVER.serves)
def test_a_chain_verifies_strictly_and_names_the_user_and_groups(handshake, trust, name):
    server, client = (derive(replace(leaf, trust=trust)) for leaf in (SERVER, CLIENT))
    seen = handshake(server, client, name=name, ca=keys().authorities[trust])
    assert [part for (part,) in seen["subject"]] == [
        ("organizationName", "ops"),
        ("organizationName", "dev"),
        ("commonName", "alice"),
    ]


@pytest.mark.parametrize("name", ["other.test", "192.0.2.11", "kube-apiserver"])
def test_a_server_is_not_believed_under_a_name_that_it_does_not_serve(handshake, name):
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(derive(SERVER), derive(CLIENT), name=name)


@pytest.mark.parametrize(("trusted", "other"), list(itertools.permutations(Trust, 2)))
def test_a_client_of_one_ca_is_a_stranger_to_the_others(handshake, trusted, other):
    server, client = derive(replace(SERVER, trust=trusted)), derive(replace(CLIENT, trust=other))
    with pytest.raises(ssl.SSLCertVerificationError, match="issuer"):
        handshake(server, client, ca=keys().authorities[trusted])


@pytest.mark.parametrize(("server", "client"), [(SERVER, SERVER), (CLIENT, CLIENT)], ids=["as client", "as server"])
def test_a_certificate_is_good_only_for_its_purpose(handshake, server, client):
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        handshake(derive(server), derive(client))


def test_a_leaf_cannot_sign_certificates():
    extensions = parsed(derive(CLIENT)).extensions
    assert not extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert not extensions.get_extension_for_class(x509.KeyUsage).value.key_cert_sign


@pytest.mark.filterwarnings("ignore:Attribute's length")
def test_the_longest_host_name_fits_in_a_node_certificate(handshake):
    user = "system:node:" + "n" * 63
    assert (("commonName", user),) in handshake(derive(SERVER), derive(replace(CLIENT, user=user)))["subject"]


def test_a_leaf_is_signed_to_the_same_bytes_from_a_stored_copy_of_the_keys():
    stored = Keys.model_validate_json(keys().model_dump_json())
    # A blank line after the CA's key changes nothing, but keeps a remembered answer from being reused.
    spaced = {
        trust: pair.model_copy(update={"private": pair.private + "\n"}) for trust, pair in stored.authorities.items()
    }
    again = pki.derive(SERVER, stored.model_copy(update={"authorities": spaced}), "host-1")
    assert again is not derive(SERVER)
    assert again == derive(SERVER)


def test_keys_differ_by_host_by_leaf_and_by_seed():
    reseeded = keys().model_copy(update={"leaf_seed": "00" * 32})
    pairs = [
        derive(SERVER),
        derive(SERVER, "host-2"),
        derive(replace(SERVER, name="kubelet")),
        pki.derive(SERVER, reseeded, "host-1"),
    ]
    assert len({pair.private for pair in pairs}) == len({parsed(pair).serial_number for pair in pairs}) == 4


@pytest.mark.parametrize("change", [{"serves": ("api.test", "new.test")}, {"user": "other"}, {"groups": ("more",)}])
def test_new_names_keep_the_key_and_get_a_new_serial_number(change):
    before, after = derive(SERVER), derive(replace(SERVER, **change))
    assert after.private == before.private
    assert parsed(after).serial_number != parsed(before).serial_number


def test_a_machine_whose_clock_is_five_minutes_behind_accepts_new_certificates(handshake):
    ahead = NOW + timedelta(minutes=5)
    early = pki.new_keys(ahead)
    server, client = pki.derive(SERVER, early, "host-1"), pki.issue_fresh(CLIENT, early, ahead, DAY)
    assert handshake(server, client, ca=early.authorities[Trust.KUBERNETES])


def test_a_fresh_certificate_has_a_key_of_its_own():
    pairs = [derive(CLIENT), *(pki.issue_fresh(CLIENT, keys(), NOW, DAY) for _ in range(2))]
    assert len({pair.private for pair in pairs}) == 3


@pytest.mark.parametrize(("asked", "granted"), [(1, 1), (365, 365), (36500, 3650)])
def test_a_fresh_certificate_lasts_as_asked_but_not_beyond_its_ca(asked, granted):
    assert pki.expiry_of(pki.issue_fresh(CLIENT, keys(), NOW, asked * DAY).public) == NOW + granted * DAY


def test_a_derived_certificate_lasts_a_year():
    assert pki.expiry_of(derive(SERVER).public) == NOW + 3650 * DAY


def test_two_clusters_share_no_secret_and_print_none():
    def secrets_of(each):
        pairs = (*each.authorities.values(), each.service_account)
        return {each.leaf_seed, each.encryption[0].secret, *(pair.private.splitlines()[2] for pair in pairs)}

    assert len(secrets_of(keys()) | secrets_of(pki.new_keys(NOW))) == 12
    assert [secret for secret in secrets_of(keys()) if secret in repr(keys())] == []


def test_an_encrypted_key_opens_only_with_its_password():
    pair = derive(CLIENT)
    locked = pki.encrypted(pair.private, b"right").encode()
    assert serialization.load_pem_private_key(locked, b"right").public_key() == parsed(pair).public_key()
    with pytest.raises(ValueError, match="password"):
        serialization.load_pem_private_key(locked, b"wrong")


@pytest.mark.parametrize("kind", ["ec", "rsa"])
def test_a_server_of_a_new_intermediate_is_accepted_by_clients_of_either_ca_and_of_no_other(kind, tmp_path):
    now = datetime.now(UTC)
    old, stranger = pki.new_keys(now), pki.new_keys(now)
    new = pki.new_keys(now, Pki.model_validate({"ca": intermediate("Corporate", kind)}))
    before, after = (each.authorities[Trust.KUBERNETES] for each in (old, new))
    served = pki.derive(Leaf("server", Trust.KUBERNETES, "server", serves=("localhost",)), new, "uid")
    (tmp_path / "chain").write_text(served.public + pki.bridge(before, after) + served.private)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "chain")

    def is_accepted(client):
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = client.wrap_bio(back, there, server_hostname="localhost"), server.wrap_bio(there, back, server_side=True)
        for end in ends:
            with pytest.raises(ssl.SSLWantReadError):
                end.do_handshake()
        try:
            ends[0].do_handshake()
        except ssl.SSLCertVerificationError:
            return False
        return True

    assert is_accepted(tls_context(before.public, None, None))
    assert is_accepted(tls_context(after.public, None, None))
    # As haproxy judges it: only a self-signed certificate ends a chain.
    assert is_accepted(ssl.create_default_context(cadata=after.anchor))
    assert is_accepted(ssl.create_default_context(cadata=new.bundle(Trust.KUBERNETES)))
    assert not is_accepted(tls_context(stranger.bundle(Trust.KUBERNETES), None, None))


def test_an_intermediate_that_has_expired_signs_nothing():
    with pytest.raises(InputError, match=r"pki\.ca: its certificate is valid from"):
        pki.new_keys(datetime.now(UTC), Pki.model_validate({"ca": intermediate("Corporate", "ec", days=-1)}))
