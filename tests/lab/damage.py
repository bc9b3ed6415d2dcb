"""Damage to an etcd member."""

import json

from keelwright.model import paths
from tests.lab.harness import ETCDCTL, eventually

VALUE = "as-it-was-written"


def overwrite(lab, host, files):
    """In place, at every copy of the value. A running etcd is paused, or it could reuse a page after the search."""
    eventually(lambda: lab.ssh(host, f"grep -la {VALUE} {files}; true"), "the value is on the disk")
    lab.ssh(
        host,
        "send() { systemctl kill --kill-who=main --signal=$1 etcd || ! systemctl is-active --quiet etcd; }; "
        f"send STOP && for file in {files}; do for at in $(grep -abo {VALUE} $file | cut -d : -f 1); do "
        "printf AS | dd of=$file bs=1 seek=$at conv=notrunc status=none; done; done && send CONT",
    )


def damage_database(lab, host):
    """etcd may copy the value's page just before it is overwritten, so this goes on until the member reads it."""

    def is_damaged():
        overwrite(lab, host, f"{paths.ETCD_DATA}/member/snap/db")
        return lab.ssh(host, f"{ETCDCTL} get /damaged --consistency=s --print-value-only") == f"AS{VALUE[2:]}"

    lab.ssh(host, f"{ETCDCTL} put /damaged {VALUE}")
    eventually(is_damaged, f"{host} reads the damaged value")


def raise_alarm(lab, host, alarm, member_id):
    body = json.dumps({"action": "ACTIVATE", "memberID": str(int(member_id, 16)), "alarm": alarm})
    curl = "curl -fsS --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key"
    lab.ssh(host, f"cd {paths.PKI}/etcd; {curl} -d '{body}' https://127.0.0.1:2379/v3/maintenance/alarm")
