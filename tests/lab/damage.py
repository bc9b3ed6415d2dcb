"""Damage to an etcd member."""

import json

from keelwright.model import paths
from tests.lab.harness import eventually

VALUE = "as-it-was-written"


def overwrite(lab, host, files):
    """In place, at every copy of the value."""
    eventually(lambda: lab.ssh(host, f"grep -la {VALUE} {files}; true"), "the value is on the disk")
    lab.ssh(
        host,
        f"for file in {files}; do for at in $(grep -abo {VALUE} $file | cut -d : -f 1); do "
        "printf AS | dd of=$file bs=1 seek=$at conv=notrunc status=none; done; done",
    )


def raise_alarm(lab, host, alarm, member_id):
    body = json.dumps({"action": "ACTIVATE", "memberID": str(int(member_id, 16)), "alarm": alarm})
    curl = "curl -fsS --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key"
    lab.ssh(host, f"cd {paths.PKI}/etcd; {curl} -d '{body}' https://127.0.0.1:2379/v3/maintenance/alarm")
