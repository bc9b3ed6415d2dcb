"""What an etcd host has of ours while Kubespray's unit runs its member."""

from dataclasses import replace

from keelwright.model import paths, ports
from keelwright.model.certificates import ca_path
from keelwright.model.services import ETCD, Effect, File, Service
from keelwright.model.state.record import Trust

_CLIENT = f"{paths.PKI}/etcd/healthcheck-client"
# That member has no port for metrics, where our own probe asks.
ETCD_PROBE = File(
    paths.probe(ETCD),
    f"exec curl -qfsS --noproxy '*' -m 3 --cacert {ca_path(Trust.ETCD)} --cert {_CLIENT}.crt --key {_CLIENT}.key "
    f"'https://127.0.0.1:{ports.ETCD_CLIENT}/health?exclude=NOSPACE'\n",
    effect=Effect.NONE,
)


def beside_its_unit(etcd: Service) -> Service:
    """Without our unit, which has the same name."""
    kept = (file for file in etcd.files if file.path not in (f"{paths.UNITS}/{ETCD}.service", ETCD_PROBE.path))
    return replace(etcd, files=(*kept, ETCD_PROBE))
