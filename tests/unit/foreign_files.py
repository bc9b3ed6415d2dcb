"""Inventories and kubeadm files to import, and the ways in which people save and mistype them."""

from hypothesis import strategies as st

INI = """\
# Rack 4, Zürich
[kube_control_plane]
cp1 ansible_host=198.51.100.11 ip=192.0.2.11

[etcd:children]
kube_control_plane

[kube_node]
192.0.2.[21:22]

[all:vars]
ansible_user=ops
kube_version="v1.34.3"
"""

YAML = """\
all:
  vars:
    ansible_user: ops  # Rack 4, Zürich
    kube_version: v1.34.3
  children:
    kube_control_plane:
      hosts:
        cp1: {ansible_host: 198.51.100.11, ip: 192.0.2.11}
    etcd:
      children:
        kube_control_plane:
    kube_node:
      hosts:
        192.0.2.[21:22]:
"""

KUBEADM = """\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.11}
nodeRegistration:
  name: cp1  # Rack 4, Zürich
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
networking:
  podSubnet: 10.32.0.0/16
apiServer:
  extraArgs:
    - name: event-ttl
      value: 2h
"""

SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
}

_PIECES = [*"\n\t :-,=[]{}&*!|>'\"#;%\\~\0\x85\xa0\u2028", "<<: ", "&a ", "*a", "---\n", "\n  ", "0", "{{", "!vault "]
slips = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(_PIECES)), min_size=1, max_size=3)


def mistyped(text, edits):
    for place, length, piece in edits:
        start = int(place * len(text))
        text = text[:start] + piece + text[start + length :]
    return text


def write(folder, files):
    for name, saved in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(saved.encode() if isinstance(saved, str) else saved)


def nested_aliases():
    return "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
