"""Damage to an etcd member."""

import base64
import json

from keelwright.model import paths
from keelwright.providers.lab import etcd_damage, faults
from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.harness import ETCDCTL, eventually


def reads_intact_value(lab, host):
    """From its own database. Every cluster has the object whose value `damage_database` overwrites."""
    stored = lab.ssh(host, f"{ETCDCTL} get /registry/configmaps/default/kube-root-ca.crt --consistency=s -w json")
    return etcd_damage.VALUE in base64.b64decode(json.loads(stored)["kvs"][0]["value"])


def damage_database(lab, host):
    """etcd may copy the value's page just before it is overwritten, so this goes on until the member reads it."""
    machine = Machines(lab.name).machine(host)
    assert reads_intact_value(lab, host)
    eventually(lambda: faults.damage_database(machine) and not reads_intact_value(lab, host), f"{host} is damaged")


def raise_alarm(lab, host, alarm, member_id):
    body = json.dumps({"action": "ACTIVATE", "memberID": str(int(member_id, 16)), "alarm": alarm})
    curl = "curl -fsS --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key"
    lab.ssh(host, f"cd {paths.PKI}/etcd; {curl} -d '{body}' https://127.0.0.1:2379/v3/maintenance/alarm")
