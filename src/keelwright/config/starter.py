"""The commented cluster file that `keelwright init` writes."""

from string import Template

from keelwright.errors import InputError
from keelwright.model.catalog.versions import KUBERNETES_SERIES, NEWEST_UPSTREAM_KUBERNETES
from keelwright.model.spec.syntax.scalars import FieldError, Unquoted, json_value
from keelwright.model.spec.syntax.values import cluster_name

# Prose begins with a capital and an option does not, which is how the tests find the options to try.
_STARTER = Template("""\
# A Keelwright cluster. Put in your own addresses. To use an option, remove its "# ".
# Then run `keelwright validate`, `keelwright plan` and `keelwright apply`.
apiVersion: keelwright/v1
kind: Cluster
name: $name

kubernetes:
  version: $kubernetes
  # Every component takes extraArgs, files and env, as does etcd below.
  # apiServer:
  #   extraArgs:
  #     event-ttl: 2h
  #     admission-control-config-file: /etc/kubernetes/extra/admission.yaml
  #   files:
  #     - path: /etc/kubernetes/extra/admission.yaml
  #       mode: "0644"
  #       content: |
  #         apiVersion: apiserver.config.k8s.io/v1
  #         kind: AdmissionConfiguration
  #         plugins: []
  #   env:
  #     GOGC: 200
  # Settings to merge over Keelwright's KubeletConfiguration.
  # kubelet:
  #   config:
  #     maxPods: 150

# The API endpoint: a free address in the control-plane nodes' subnet, which they share as a VIP.
# If you have your own load balancer, give its address and set the mode to external.
endpoint:
  address: 192.0.2.10
  # mode: vip
  # port: 6443
  # names: [k8s.example.com]

# Anything that is not set here comes from ~/.ssh/config and the SSH agent.
# A user other than root needs sudo.
# ssh:
#   user: ops
#   port: 22
#   identityFile: ~/.ssh/id_ed25519
#   jump: ops@gate.example.com

# Three etcd members survive the loss of one. To run workloads on a control-plane node, add the worker role.
hosts:
  - {name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}
  - {name: cp2, address: 192.0.2.12, roles: [control-plane, etcd]}
  - {name: cp3, address: 192.0.2.13, roles: [control-plane, etcd]}
  - name: w1
    address: 192.0.2.21
    roles: [worker]
    # zone: rack-1
    # labels: {example.com/disk: ssd}
    # taints: ["dedicated=batch:NoSchedule"]
    # pool: storage

# One entry above stands for many hosts if its name is a range, such as w[01-40], and its address is the first one's.
# A pool holds the settings of the hosts that name it.
# pools:
#   - name: storage
#     kubelet:
#       config:
#         maxPods: 60
#     sysctls:
#       vm.max_map_count: 262144
#     modules: [nvme_tcp]
#     packages: [nvme-cli]

# The ranges cannot change later, and must not overlap each other or your machines.
# network:
#   pods: 10.244.0.0/16
#   services: 10.96.0.0/12
#   cni: builtin

# To use an external etcd cluster, give no host the etcd role, and set only `external` below.
# It takes `endpoints`, a list of URLs, and `ca`, `cert` and `key`, each a path or PEM text.
# etcd:
#   version: $etcd
#   # With a single etcd host, run two extra members on it, so that etcd restarts without an outage.
#   auxiliary: true
#   extraArgs:
#     quota-backend-bytes: 4294967296

# Each control-plane node takes a backup daily, or at a systemd calendar event. A backup contains every key.
# So a backup in any other folder must be encrypted: list age or SSH public keys under `recipients`.
# An s3://BUCKET/PREFIX also needs `s3: {accessKeyId: {env: NAME}, secretAccessKey: {file: PATH}}`.
# backup:
#   to: /var/lib/keelwright/backups
#   schedule: "02:30"
#   keep: 7

# The workstation downloads the upstream releases and uploads them to the hosts, which need no internet.
# artifacts:
#   mirror: https://mirror.example.com/kubernetes
#   deadline: 10m
#   extraImages: [registry.example.com/team/app:1.0]

# To upgrade, change a version above and apply. The commands run on this workstation, once for each host.
# upgrade:
#   batchSize: 2
#   drainTimeoutSeconds: 300
#   beforeDrain: [./silence-alerts.sh]
#   afterReady: [./smoke-test.sh]

# For `keelwright reconcile`. The commands run on its machine.
# repair:
#   unhealthyAfterSeconds: 300
#   fence: ./power-off.sh
#   notify: [./page.sh]

# To sign with your own intermediate CA, add `ca: {cert: PATH, key: PATH}`.
# pki:
#   leafLifetime: 90d
""")


def starter_file(name: str = "prod") -> str:
    try:
        cluster_name(name)
    except FieldError as error:
        raise InputError(f"Cannot name a cluster {name!r}. {error.message}", error.remedy) from None
    reads_as_text = name != "null" and isinstance(json_value(Unquoted(name)), str)
    return _STARTER.substitute(
        name=name if reads_as_text else f'"{name}"',
        kubernetes=NEWEST_UPSTREAM_KUBERNETES,
        etcd=KUBERNETES_SERIES[max(KUBERNETES_SERIES)].default_etcd["upstream"],
    )
