"""A cluster in Kubespray's layout."""

import pickle
import sys

from tests.lab.adopted import Adopted
from tests.lab.harness import running_lab
from tests.lab.kubespray_cluster import KubesprayCluster


def test_it_is_built():
    with running_lab("test-kubespray", "--hosts-only") as machines:
        lab = Adopted(machines.name, machines.folder / "adopted")
        lab.folder.mkdir()
        cluster = KubesprayCluster(machines, "1.33.4")
        try:
            cluster.create({}, {})
            print(lab.adopt(cluster.addresses["cp1"], code=None))
        finally:
            print(lab.kubectl("get", "pods", "-A", "-o", "wide", check=False).stdout)
            for host in ("cp2", "cp1", "w1"):
                print(lab.ssh(host, "grep -h -e ' - --' -e 'Path:' /etc/kubernetes/manifests/*; grep server: /etc/kubernetes/*.conf; ls -l /etc/kubernetes/ /etc/kubernetes/ssl /usr/local/bin; ip a show lo; ss -ltnp; journalctl -n 15 -u kubelet -u etcd | cut -c1-400; tail -n 5 /var/log/pods/*{nginx,nodelocal}*/*/*; true", code=None))
