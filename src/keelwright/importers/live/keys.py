"""Reads kubeadm's CAs, its service-account key and its encryption keys."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from keelwright import pki
from keelwright.importers.live.manifests import Pod, load_mapping, pods_by_host, refusal
from keelwright.model import paths
from keelwright.model.certificates import ca_path
from keelwright.model.services import API_SERVER, ETCD
from keelwright.model.state.kubeadm import Inheritance, KubeadmHost, digest_of
from keelwright.model.state.record import EncryptionKey, KeyPair, Trust

ENCRYPTION_FLAG = "encryption-provider-config"
_UNENCRYPTED = EncryptionKey(name="identity", secret="", provider="identity")


def inheritance_of(hosts: Mapping[str, KubeadmHost]) -> Inheritance:
    obstacles: list[str] = []
    pods = pods_by_host(hosts, obstacles)
    if not (obstacles or any(API_SERVER in each for each in pods.values())):
        obstacles.append("No API server of kubeadm's runs on these hosts.")
    secrets: dict[str, Any] = {}
    for component, read in ((API_SERVER, _secrets_of_server), (ETCD, _secrets_of_member)):
        found = {
            name: read(name, hosts[name], each[component], obstacles)
            for name, each in pods.items()
            if component in each
        }
        first = next(iter(found), "")
        for name, own in found.items():
            if different := [what for what in own | found[first] if own.get(what) != found[first].get(what)]:
                obstacles.append(f"{first} and {name} differ in {', '.join(different)}.")
        secrets |= found.get(first, {})
    if obstacles:
        raise refusal(obstacles)
    now = datetime.now(UTC)
    fresh = pki.new_keys(now)
    authorities = {
        trust: pki.inherited(secrets[f"the {trust} CA"], now) for trust in Trust if f"the {trust} CA" in secrets
    }
    keys = fresh.model_copy(
        update={
            "authorities": {**fresh.authorities, **authorities},
            "service_account": secrets["the service-account key"],
            "encryption": secrets["the encryption keys"] or fresh.encryption,
        }
    )
    certificates = (text for host in hosts.values() for path, text in host.files.items() if path.endswith(".crt"))
    expiries = (pki.expiry_of(text) for text in certificates if "BEGIN CERTIFICATE" in text)
    return Inheritance(digest_of(hosts), keys, secrets.get("etcd's folder", ""), min(expiries))


def encryption_keys(host: KubeadmHost, server: Pod) -> tuple[EncryptionKey, ...] | None:
    """None if its configuration is more than local keys for Secrets. Then it stays a file of the user's."""
    if not (path := server.flag(ENCRYPTION_FLAG)):
        return (_UNENCRYPTED,)
    keys = []
    try:
        (rule,) = load_mapping(host.named_files[API_SERVER][path])["resources"]
        for entry in rule["providers"] if rule["resources"] == ["secrets"] else ():
            ((provider, settings),) = entry.items()
            if provider == "identity":
                keys.append(_UNENCRYPTED)
            else:
                keys += [
                    EncryptionKey(name=each["name"], secret=each["secret"], provider=provider)
                    for each in settings["keys"]
                ]
    except (LookupError, ValueError, TypeError, AttributeError):
        return None
    return tuple(keys) or None


def _secrets_of_server(name: str, host: KubeadmHost, server: Pod, obstacles: list[str]) -> dict[str, Any]:
    places = {f"the {trust} CA": _kubeadms_ca(trust) for trust in Trust if trust != Trust.ETCD}
    places["the service-account key"] = f"{paths.KUBEADM_PKI}/sa.pub", f"{paths.KUBEADM_PKI}/sa.key"
    return {"the encryption keys": encryption_keys(host, server), **_key_pairs(name, host, places, obstacles)}


def _secrets_of_member(name: str, host: KubeadmHost, member: Pod, obstacles: list[str]) -> dict[str, Any]:
    folder, place = member.flag("data-dir"), _kubeadms_ca(Trust.ETCD)
    if member.is_unit:
        ca = member.flag("trusted-ca-file")
        place = ca, f"{ca.removesuffix('.pem')}-key.pem"
        if not folder.startswith("/"):
            obstacles.append(f"{name}: etcd's data-dir is not an absolute path.")
        if member.flag("peer-trusted-ca-file") != ca:
            obstacles.append(f"{name}: its etcd has one CA for clients and another for peers.")
    elif not (folder := next((each.host_path for each in member.mounts if each.mount_path == folder), "")):
        obstacles.append(f"{name}: etcd's data-dir {member.flag('data-dir')} is not a volume of its own.")
    return {"etcd's folder": folder, **_key_pairs(name, host, {f"the {Trust.ETCD} CA": place}, obstacles)}


def _kubeadms_ca(trust: Trust) -> tuple[str, str]:
    stem = paths.KUBEADM_PKI + ca_path(trust).removeprefix(paths.PKI).removesuffix(".crt")
    return f"{stem}.crt", f"{stem}.key"


def _key_pairs(
    name: str, host: KubeadmHost, places: dict[str, tuple[str, str]], obstacles: list[str]
) -> dict[str, KeyPair]:
    def shown(path: str) -> str:
        return path.replace(paths.KUBEADM_PKI, host.pki_folder)

    found = {}
    for what, (public, private) in places.items():
        if missing := [path for path in (public, private) if path not in host.files]:
            obstacles.append(f"{name}: {shown(missing[0])} is missing. Keelwright needs it to take over {what}.")
        elif fault := _key_pair_error(host.files[public], host.files[private]):
            obstacles.append(f"{name}: {shown(public)} {fault}.")
        else:
            found[what] = KeyPair(public=host.files[public], private=host.files[private])
    return found


def _key_pair_error(public: str, private: str) -> str | None:
    if public.count("-----BEGIN ") != 1:
        return "does not hold exactly one certificate or key. Finish the rotation that is under way"
    try:
        key = serialization.load_pem_private_key(private.encode(), None)
        if "CERTIFICATE" in public:
            shown = x509.load_pem_x509_certificate(public.encode()).public_key()
        else:
            shown = serialization.load_pem_public_key(public.encode())  # type: ignore[assignment]
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return "or its key cannot be read"
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        return "is neither RSA nor EC"
    return None if key.public_key() == shown else "does not belong to the key beside it"
