"""The inventory variables that the importer knows. Of several for one setting, the first that is set wins."""

import re
from collections.abc import Iterable

from keelwright.importers.source import Findings, Value, some
from keelwright.model.spec.syntax.scalars import nearest

Names = tuple[str, ...]

SSH_HOST = ("ansible_ssh_host", "ansible_host")
SSH_PORT = ("ansible_ssh_port", "ansible_port")
SSH_USER = ("ansible_ssh_user", "ansible_user")
SSH_KEY = ("ansible_ssh_private_key_file", "ansible_private_key_file")
CONNECTION = ("ansible_connection",)
SSH_OPTIONS = ("ansible_ssh_common_args", "ansible_ssh_extra_args", "ansible_ssh_args")
OWN_ADDRESS = ("ip", "node_ip", "private_ip", "internal_ip")
IPV6_ADDRESS = ("ip6",)
ACCESS_ADDRESS = ("access_ip",)
ADDRESSES = (*SSH_HOST, *OWN_ADDRESS, *ACCESS_ADDRESS)
NODE_NAME = ("k8s_nodename", "kube_override_hostname")
LABELS = ("node_labels",)
TAINTS = ("node_taints",)
SYSCTLS = ("additional_sysctl",)

# Each with its place in the KubeletConfiguration.
KUBELET_SETTINGS = {
    "kubelet_max_pods": "maxPods",
    "kubelet_pod_pids_limit": "podPidsLimit",
    "kubelet_cpu_manager_policy": "cpuManagerPolicy",
    "kubelet_cpu_manager_policy_options": "cpuManagerPolicyOptions",
    "kubelet_topology_manager_policy": "topologyManagerPolicy",
    "kubelet_topology_manager_scope": "topologyManagerScope",
    "kubelet_image_gc_high_threshold": "imageGCHighThresholdPercent",
    "kubelet_image_gc_low_threshold": "imageGCLowThresholdPercent",
    "kubelet_logfiles_max_nr": "containerLogMaxFiles",
    "kubelet_logfiles_max_size": "containerLogMaxSize",
    "kubelet_seccomp_default": "seccompDefault",
    "kubelet_shutdown_grace_period": "shutdownGracePeriod",
    "kubelet_shutdown_grace_period_critical_pods": "shutdownGracePeriodCriticalPods",
    "kubelet_status_update_frequency": "nodeStatusUpdateFrequency",
    "kubelet_fail_swap_on": "failSwapOn",
    "kubelet_fail_cgroup_v1": "failCgroupV1",
    "kubelet_event_record_qps": "eventRecordQPS",
    "kubelet_protect_kernel_defaults": "protectKernelDefaults",
    "kubelet_streaming_connection_idle_timeout": "streamingConnectionIdleTimeout",
    "kubelet_make_iptables_util_chains": "makeIPTablesUtilChains",
    "kubelet_max_parallel_image_pulls": "maxParallelImagePulls",
    "kube_read_only_port": "readOnlyPort",
    "tls_min_version": "tlsMinVersion",
    "tls_cipher_suites": "tlsCipherSuites",
    "eviction_hard": "evictionHard",
    **{
        f"{scope}_{resource.replace('-', '_')}_reserved": f"{scope}Reserved.{resource}"
        for scope in ("kube", "system")
        for resource in ("cpu", "memory", "ephemeral-storage", "pid")
    },
}
OF_CONTROL_PLANES = {
    "eviction_hard": "eviction_hard_control_plane",
    **{name: name.replace("_", "_master_", 1) for name in KUBELET_SETTINGS if name.endswith("_reserved")},
}
SWAP = ("kubelet_swap_behavior",)
FEATURE_GATES = ("kubelet_feature_gates", "kube_feature_gates")
# Of these pairs both count, the second only on a node that is not of the control plane.
KUBELET_CONFIG = ("kubelet_config_extra_args", "kubelet_node_config_extra_args")
KUBELET_FLAGS = ("kubelet_custom_flags", "kubelet_node_custom_flags")

CONTAINER_MANAGER = ("container_manager", "container_runtime", "CONTAINER_RUNTIME")
# By switch: the handler, and its entry in `containerd.runtimes`.
RUNTIMES = {
    "kata_containers_enabled": ("kata-qemu", {"type": "io.containerd.kata-qemu.v2"}),
    "gvisor_enabled": ("runsc", {"type": "io.containerd.runsc.v1"}),
    "crun_enabled": ("crun", {"binary": "crun"}),
    "youki_enabled": ("youki", {"binary": "youki"}),
}
# Each is a variable after `containerd_`, and a key in config.toml.
CRI_SETTINGS = (
    *("snapshotter", "max_container_log_line_size", "enable_unprivileged_ports", "enable_unprivileged_icmp"),
    *("enable_selinux", "disable_apparmor", "image_pull_progress_timeout"),
)


def _spellings(stems: str, prefixes: str = "- k8s_ kube_ kubernetes_ kubeadm_ cluster_ k3s_ rke2_") -> tuple[str, ...]:
    """The names that people's own playbooks give a setting."""
    names = [prefix.strip("-") + stem for stem in stems.split() for prefix in prefixes.split()]
    return *names, *map(str.upper, names)


# The names of Kubespray, kubeasz and k3s-ansible come first.
VERSION: Names = ("kube_version", "K8S_VER", "k3s_version", "kubernetes_version")
API_PORT = ("kube_apiserver_port", "SECURE_PORT", "kube_master_api_port", "api_port")
PODS: Names = ("kube_pods_subnet", "CLUSTER_CIDR", "cluster_cidr")
SERVICES: Names = ("kube_service_addresses", "SERVICE_CIDR", "service_cidr")
NODE_PREFIX = ("kube_network_node_prefix",)
DNS_DOMAIN: Names = ("dns_domain", "CLUSTER_DNS_DOMAIN")
CLUSTER_NAME = ("cluster_name", "CLUSTER_NAME")
POD_NETWORK: Names = ("kube_network_plugin", "CLUSTER_NETWORK")
VIP: Names = ("kube_vip_address", "apiserver_endpoint")
VIP_SWITCHES = ("kube_vip_enabled", "kube_vip_controlplane_enabled")
BALANCER = ("loadbalancer_apiserver",)
BALANCER_ADDRESS: Names = ("EX_APISERVER_VIP", "api_endpoint")
BALANCER_PORT: Names = ("EX_APISERVER_PORT",)
BALANCER_NAME = ("apiserver_loadbalancer_domain_name",)
CERTIFICATE_NAMES = ("supplementary_addresses_in_ssl_keys", "MASTER_CERT_HOSTS")

# A mistake in one of these stops the import. In any other, it only leaves that variable out.
_STRICT: frozenset[str] = frozenset().union(
    *(SSH_HOST, SSH_PORT, SSH_USER, SSH_KEY, CONNECTION, ["ip"], ACCESS_ADDRESS, NODE_NAME, LABELS, TAINTS),
    *(SYSCTLS, KUBELET_SETTINGS, OF_CONTROL_PLANES.values(), FEATURE_GATES, KUBELET_CONFIG, KUBELET_FLAGS),
    *(VERSION, API_PORT, PODS, SERVICES, NODE_PREFIX, DNS_DOMAIN, CLUSTER_NAME, POD_NETWORK),
    *(VIP, VIP_SWITCHES, BALANCER, BALANCER_ADDRESS, BALANCER_PORT, BALANCER_NAME, CERTIFICATE_NAMES),
)

# What other playbooks call them.
VERSION += ("k8s_version", "K8S_VERSION", "KUBERNETES_VERSION", "rke2_version", "kubeadm_version")
PODS += _spellings("pod_network_cidr pod_cidr pods_cidr pod_subnet pods_subnet pod_network cluster_cidr")
SERVICES += _spellings("service_network_cidr service_cidr services_cidr svc_cidr service_subnet service_network")
DNS_DOMAIN += ("cluster_domain", "cluster_dns_domain", "k8s_dns_domain")
POD_NETWORK += ("cni_plugin", "network_plugin", "k8s_cni", "cni")
VIP += ("rke2_api_ip", *_spellings("control_plane_vip apiserver_vip api_vip", "- k8s_ kube_ cluster_"), "k8s_vip")
VIP_INTERFACE = ("kube_vip_interface", "kube_vip_iface")
BALANCER_ADDRESS += _spellings("control_plane_endpoint", "- k8s_ kube_ kubernetes_ kubeadm_")
BALANCER_PORT += ("control_plane_port", "cluster_control_plane_port")
DUAL_STACK = ("ipv6_stack", "enable_dual_stack_networks")
MTU = ("calico_veth_mtu", "calico_mtu")
# By pod network: the variable with which it takes the place of kube-proxy.
PROXY_REPLACEMENTS = {
    "cilium": "cilium_kube_proxy_replacement",
    "calico": "calico_bpf_enabled",
    "kube-router": "kube_router_run_service_proxy",
}
DNS_REPLICAS = ("coredns_replicas", "dns_min_replicas")
COREFILE = ("coredns_additional_configs", "coredns_rewrite_block")
DEPENDENCIES = {
    "containerd_version": "containerd",
    "runc_version": "runc",
    "cni_version": "cniPlugins",
    "coredns_version": "coredns",
}
DOWNLOAD_SITES = ("registry_host", "files_repo", "kube_image_repo", "gcr_image_repo", "dl_k8s_io_url", "github_url")
# In playbooks that have no switch for MetalLB.
METALLB_RANGE_ALONE = ("metal_lb_ip_range", "METALLB_IP_RANGE")
METALLB_MODE = ("metallb_protocol", "metal_lb_mode")

_SERVING = {
    "tls_min_version": "tls-min-version",
    "tls_cipher_suites": "tls-cipher-suites",
    "kube_profiling": "profiling",
}
# By component and variable.
FLAGS = {
    "kubernetes.apiServer": {
        "NODE_PORT_RANGE": "service-node-port-range",
        "kube_apiserver_node_port_range": "service-node-port-range",
        "kube_apiserver_request_timeout": "request-timeout",
        "kube_apiserver_etcd_compaction_interval": "etcd-compaction-interval",
        "kube_apiserver_service_account_lookup": "service-account-lookup",
        "kube_apiserver_enable_admission_plugins": "enable-admission-plugins",
        "kube_apiserver_disable_admission_plugins": "disable-admission-plugins",
        "kube_apiserver_pod_eviction_not_ready_timeout_seconds": "default-not-ready-toleration-seconds",
        "kube_apiserver_pod_eviction_unreachable_timeout_seconds": "default-unreachable-toleration-seconds",
        "kube_api_runtime_config": "runtime-config",
        "kube_api_aggregator_routing": "enable-aggregator-routing",
        "authorization_modes": "authorization-mode",
        "event_ttl_duration": "event-ttl",
        **_SERVING,
    },
    "kubernetes.controllerManager": {
        "kube_controller_node_monitor_grace_period": "node-monitor-grace-period",
        "kube_controller_node_monitor_period": "node-monitor-period",
        "kube_controller_terminated_pod_gc_threshold": "terminated-pod-gc-threshold",
        "kube_controller_manager_leader_elect_lease_duration": "leader-elect-lease-duration",
        "kube_controller_manager_leader_elect_renew_deadline": "leader-elect-renew-deadline",
        **_SERVING,
    },
    "kubernetes.scheduler": {
        "kube_scheduler_leader_elect_lease_duration": "leader-elect-lease-duration",
        "kube_scheduler_leader_elect_renew_deadline": "leader-elect-renew-deadline",
        **_SERVING,
    },
    "kubernetes.proxy": {
        "PROXY_MODE": "proxy-mode",
        "kube_proxy_mode": "proxy-mode",
        "kube_proxy_strict_arp": "ipvs-strict-arp",
        "kube_proxy_scheduler": "ipvs-scheduler",
        "kube_proxy_exclude_cidrs": "ipvs-exclude-cidrs",
        "kube_proxy_tcp_timeout": "ipvs-tcp-timeout",
        "kube_proxy_tcp_fin_timeout": "ipvs-tcpfin-timeout",
        "kube_proxy_udp_timeout": "ipvs-udp-timeout",
        "kube_proxy_sync_period": "iptables-sync-period",
        "kube_proxy_min_sync_period": "iptables-min-sync-period",
        "kube_proxy_masquerade_all": "masquerade-all",
        "kube_proxy_masquerade_bit": "iptables-masquerade-bit",
        "kube_proxy_metrics_bind_address": "metrics-bind-address",
        "kube_proxy_nodeport_addresses": "nodeport-addresses",
        "kube_proxy_nodeport_addresses_cidr": "nodeport-addresses",
        "kube_proxy_conntrack_max_per_core": "conntrack-max-per-core",
        "kube_proxy_conntrack_min": "conntrack-min",
        "kube_proxy_conntrack_tcp_close_wait_timeout": "conntrack-tcp-timeout-close-wait",
        "kube_proxy_conntrack_tcp_established_timeout": "conntrack-tcp-timeout-established",
        "kube_proxy_client_qps": "kube-api-qps",
        "kube_proxy_client_burst": "kube-api-burst",
    },
    "etcd": {
        **{
            f"etcd_{flag.replace('-', '_')}": flag
            for flag in (
                *("heartbeat-interval", "election-timeout", "snapshot-count", "quota-backend-bytes"),
                *("max-request-bytes", "metrics", "log-level", "max-snapshots", "max-wals"),
            )
        },
        "etcd_compaction_retention": "auto-compaction-retention",
    },
}
GATES = {
    "kubernetes.apiServer": "kube_apiserver_feature_gates",
    "kubernetes.controllerManager": "kube_controller_feature_gates",
    "kubernetes.scheduler": "kube_scheduler_feature_gates",
    "kubernetes.proxy": "kube_proxy_feature_gates",
}
# A component's free flags, and its volumes.
EXTRAS = {
    "kubernetes.apiServer": ("kube_kubeadm_apiserver_extra_args", "apiserver_extra_volumes"),
    "kubernetes.controllerManager": ("kube_kubeadm_controller_extra_args", "controller_manager_extra_volumes"),
    "kubernetes.scheduler": ("kube_kubeadm_scheduler_extra_args", "scheduler_extra_volumes"),
}
OIDC = {
    "kube_oidc_url": "oidc-issuer-url",
    **{
        f"kube_oidc_{name}": f"oidc-{name.replace('_', '-')}"
        for name in ("client_id", "ca_file", "username_claim", "username_prefix", "groups_claim", "groups_prefix")
    },
}
WEBHOOKS = {
    "kube_webhook_token_auth": "authentication-token-webhook-config-file",
    "kube_webhook_authorization": "authorization-webhook-config-file",
}
AUDIT_LOG = {
    "audit_log_maxage": "audit-log-maxage",
    "audit_log_maxbackups": "audit-log-maxbackup",
    "audit_log_maxsize": "audit-log-maxsize",
}
AUDIT_WEBHOOK = {
    f"audit_webhook_{name}": f"audit-webhook-{name.replace('_', '-')}"
    for name in ("mode", "batch_max_size", "batch_max_wait")
}
POD_SECURITY_EXEMPTIONS = {
    "kube_pod_security_exemptions_usernames": "usernames",
    "kube_pod_security_exemptions_runtime_class_names": "runtimeClasses",
    "kube_pod_security_exemptions_namespaces": "namespaces",
}
# Those that the modules beside this one ask for by name.
_OTHERS = """
    containerd_additional_runtimes containerd_default_runtime containerd_storage_dir containerd_extra_args
    containerd_extra_runtime_args enable_cdi containerd_registries_mirrors containerd_registries
    containerd_insecure_registries containerd_registry_auth docker_registry_mirrors
    http_proxy https_proxy no_proxy additional_no_proxy https_proxy_cert_file
    kube_pods_subnet_ipv6 kube_service_addresses_ipv6 kube_proxy_remove enable_network_policy
    dns_mode manual_dns_server upstream_dns_servers coredns_external_zones nodelocaldns_external_zones dns_etchosts
    kube_oidc_auth kube_oidc_ca_cert kube_apiserver_use_authentication_config_file
    kube_apiserver_authentication_config_jwt kube_apiserver_use_authorization_config_file
    kube_apiserver_authorization_config_authorizers
    kubernetes_audit kubernetes_audit_webhook audit_log_hostpath audit_log_path audit_webhook_server_url
    audit_policy_custom_rules
    kube_apiserver_admission_control_config_file kube_apiserver_admission_event_rate_limits
    kube_pod_security_use_default
    etcd_extra_vars etcd_version etcd_data_dir kube_cert_validity_period drain_timeout
    metrics_server_enabled metrics_server_replicas
    metallb_enabled metallb_config metallb_ip_range metallb_auto_assign metallb_namespace
    local_path_provisioner_enabled local_path_provisioner_claim_root local_path_provisioner_storage_class
    local_path_provisioner_reclaim_policy local_path_provisioner_is_default_storageclass
    local_path_provisioner_namespace
"""
KNOWN: frozenset[str] = _STRICT.union(
    *(SSH_OPTIONS, OWN_ADDRESS, IPV6_ADDRESS, SWAP, CONTAINER_MANAGER, RUNTIMES, VERSION, PODS, SERVICES, DNS_DOMAIN),
    *(POD_NETWORK, VIP, VIP_INTERFACE, BALANCER_ADDRESS, BALANCER_PORT, DUAL_STACK, MTU, PROXY_REPLACEMENTS.values()),
    *(DNS_REPLICAS, COREFILE, DEPENDENCIES, DOWNLOAD_SITES, METALLB_RANGE_ALONE, METALLB_MODE, _OTHERS.split()),
    *(*FLAGS.values(), GATES.values(), *EXTRAS.values(), OIDC, AUDIT_LOG, AUDIT_WEBHOOK, POD_SECURITY_EXEMPTIONS),
    (f"containerd_{name}" for name in CRI_SETTINGS),
    (switch + end for switch in WEBHOOKS for end in ("", "_url", "_url_skip_tls_verify")),
    (f"kube_pod_security_default_{mode}{end}" for mode in ("enforce", "audit", "warn") for end in ("", "_version")),
)
OPTIONAL = KNOWN - _STRICT
_MAX_NAMES = 200
_REASONS = {
    r"ansible_(ssh_)?pass(word)?": "no password is copied. Log in with a key",
    r"ansible_(become|sudo|su)_pass(word)?": "no password is copied. It is asked for, or set ssh.sudoPassword",
    "kube_encrypt_secret_data": "Secrets are always encrypted",
    "enable_nodelocaldns": "there is no DNS cache on the nodes. Add NodeLocal DNSCache under `addons` if you need it",
    "(external_)?cloud_provider": "put the cloud's controller into `addons`, and set the kubelet's cloud-provider",
}
_IN_ANY_CASE = {name.lower(): name for name in sorted(KNOWN)}
_OFTEN_TYPED = (*SSH_HOST, *SSH_PORT, *SSH_USER, *SSH_KEY, "access_ip")


def note_unused(unknown: dict[str, Value], known: Iterable[Value], findings: Findings) -> None:
    """Lists the variables that were not imported, by name and never with a value."""
    known = [value for value in known if value.given and value.node.value not in ([], {})]
    # Such as one whose switch is off, or a second name for a setting.
    others = sorted({str(each.at[0]) for each in known} - {str(each.at[0]) for each in known if each.was_read})
    for name, value in sorted(unknown.items()):
        if reason := next((reason for pattern, reason in _REASONS.items() if re.fullmatch(pattern, name)), None):
            value.leave_out(reason)
        elif meant := _IN_ANY_CASE.get(name.lower()):
            value.leave_out(f"to Ansible, this is not `{meant}`")
        elif len(others) < _MAX_NAMES and (meant := nearest(name, (*_OFTEN_TYPED, "kube_version"), 0.91)):
            value.leave_out(f"it may be a misspelt `{meant}`")
        elif re.fullmatch(r"\w{1,80}", name):
            others.append(name)
    if others:
        findings.left_out.append(f"Variables that were not imported: {some(sorted(others), _MAX_NAMES)}.")
