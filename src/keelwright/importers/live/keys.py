"""Reads kubeadm's CAs, its service-account key and its encryption keys."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from keelwright import pki
from keelwright.importers.live.manifests import Pod, load_mapping, pods_of, refusal
from keelwright.model import paths
from keelwright.model.certificates import ca_path
from keelwright.model.services import API_SERVER, ETCD
from keelwright.model.state.kubeadm import Inheritance, KubeadmHost, digest_of
from keelwright.model.state.record import EncryptionKey, KeyPair, Trust

ENCRYPTION_FLAG = "encryption-provider-config"
_UNENCRYPTED = EncryptionKey(name="identity", secret="", provider="identity")


def inheritance_of(hosts: Mapping[str, KubeadmHost]) -> Inheritance:
    obstacles: list[str] = []
    pods = {name: pods_of(name, host, obstacles) for name, host in sorted(hosts.items())}
    found = {name: _secrets_of(name, hosts[name], each, obstacles) for name, each in pods.items() if API_SERVER in each}
    if not (found or obstacles):
        obstacles.append("No API server of kubeadm's runs on these hosts.")
    first = next(iter(found), "")
    for name, secrets in found.items():
        if different := [what for what in secrets | found[first] if secrets.get(what) != found[first].get(what)]:
            obstacles.append(f"{first} and {name} differ in {', '.join(different)}.")
    if obstacles:
        raise refusal(obstacles)
    secrets, now = found[first], datetime.now(UTC)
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
    return Inheritance(digest_of(hosts), keys, secrets["etcd's folder"], min(expiries))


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


def _secrets_of(name: str, host: KubeadmHost, pods: dict[str, Pod], obstacles: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {"the encryption keys": encryption_keys(host, pods[API_SERVER]), "etcd's folder": ""}
    places = {f"the {trust} CA": (ca_path(trust), ca_path(trust, "key")) for trust in Trust}
    places["the service-account key"] = f"{paths.PKI}/sa.pub", f"{paths.PKI}/sa.key"
    if member := pods.get(ETCD):
        seen = member.flag("data-dir")
        found["etcd's folder"] = next((each.host_path for each in member.mounts if each.mount_path == seen), "")
        if not found["etcd's folder"]:
            obstacles.append(f"{name}: etcd's data-dir {seen} is not a volume of its own.")
    else:
        del places[f"the {Trust.ETCD} CA"]
    for what, ours in places.items():
        public, private = (paths.KUBEADM_PKI + path.removeprefix(paths.PKI) for path in ours)
        if missing := [path for path in (public, private) if path not in host.files]:
            obstacles.append(f"{name}: {missing[0]} is missing. Keelwright needs it on every control-plane node.")
        elif fault := _key_pair_error(host.files[public], host.files[private]):
            obstacles.append(f"{name}: {public} {fault}.")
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
