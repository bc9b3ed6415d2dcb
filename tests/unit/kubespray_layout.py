"""The paths and settings that Kubespray's defaults give a cluster, for the unit tests and the lab alike."""

import json

SSL, ETCD_SSL, NODE_DNS = "/etc/kubernetes/ssl", "/etc/ssl/etcd/ssl", "169.254.25.10"
KUBELET_CONFIG = "/etc/kubernetes/kubelet-config.yaml"
SCHEDULER_CONFIG = "/etc/kubernetes/kubescheduler-config.yaml"
PROXY_MANIFEST = "/etc/kubernetes/manifests/nginx-proxy.yml"
_PLUGINS = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"

# Ansible writes a boolean with a capital.
API_FLAGS = {
    "anonymous-auth": "True",
    "authorization-mode": "Node,RBAC",
    "bind-address": "::",
    "default-not-ready-toleration-seconds": "300",
    "default-unreachable-toleration-seconds": "300",
    "enable-aggregator-routing": "False",
    "endpoint-reconciler-type": "lease",
    "etcd-compaction-interval": "5m0s",
    "event-ttl": "1h0m0s",
    "kubelet-preferred-address-types": "InternalDNS,InternalIP,Hostname,ExternalDNS,ExternalIP",
    "profiling": "False",
    "request-timeout": "1m0s",
    "service-account-lookup": "True",
    "service-node-port-range": "30000-32767",
    "storage-backend": "etcd3",
}
CONTROLLER_FLAGS = {
    "allocate-node-cidrs": "false",
    "bind-address": "::",
    "configure-cloud-routes": "false",
    "flex-volume-plugin-dir": _PLUGINS,
    "leader-elect-lease-duration": "15s",
    "leader-elect-renew-deadline": "10s",
    "node-monitor-grace-period": "40s",
    "node-monitor-period": "5s",
    "profiling": "False",
    "terminated-pod-gc-threshold": "12500",
}
SCHEDULER_FLAGS = {"bind-address": "::", "config": SCHEDULER_CONFIG, "profiling": "False"}
SCHEDULER_SETTINGS = json.dumps(
    {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"},
        "leaderElection": {"leaseDuration": "15s", "renewDeadline": "10s"},
    }
)


def kubelet_flags(name, address):
    return (
        *("--v=2", f"--node-ip={address}", f"--hostname-override={name}", f"--config={KUBELET_CONFIG}"),
        *("--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf", "--kubeconfig=/etc/kubernetes/kubelet.conf"),
        *("--runtime-cgroups=/system.slice/containerd.service", f"--volume-plugin-dir={_PLUGINS}"),
    )


def kubelet_config(address):
    reserved = {"ephemeral-storage": "500Mi", "pid": "1000"}
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": address,
        "authentication": {"anonymous": {"enabled": False}, "x509": {"clientCAFile": f"{SSL}/ca.crt"}},
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": [NODE_DNS],
        "clusterDomain": "cluster.local",
        "containerLogMaxFiles": 5,
        "containerLogMaxSize": "10Mi",
        "containerRuntimeEndpoint": "unix:///var/run/containerd/containerd.sock",
        "eventRecordQPS": 50,
        # Kubespray turns swap off, which a lab host cannot.
        "failSwapOn": False,
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "kubeReserved": {"cpu": "100m", "memory": "256Mi", **reserved},
        "kubeletCgroups": "/system.slice/kubelet.service",
        "maxParallelImagePulls": 1,
        "maxPods": 110,
        "nodeStatusUpdateFrequency": "10s",
        "podPidsLimit": -1,
        "protectKernelDefaults": True,
        "readOnlyPort": 0,
        "resolvConf": "/etc/resolv.conf",
        "rotateCertificates": True,
        "shutdownGracePeriod": "60s",
        "shutdownGracePeriodCriticalPods": "20s",
        "staticPodPath": "/etc/kubernetes/manifests",
        "systemReserved": {"cpu": "500m", "memory": "512Mi", **reserved},
    }


def etcd_environment(host, members):
    """`members` has each etcd host's address."""
    names = {name: f"etcd{number}" for number, name in enumerate(members, 1)}
    client, peer = f"https://{members[host]}:2379", f"https://{members[host]}:2380"
    settings = {
        "NAME": names[host],
        "DATA_DIR": "/var/lib/etcd",
        "ADVERTISE_CLIENT_URLS": client,
        "LISTEN_CLIENT_URLS": f"{client},https://127.0.0.1:2379",
        "INITIAL_ADVERTISE_PEER_URLS": peer,
        "LISTEN_PEER_URLS": peer,
        "INITIAL_CLUSTER": ",".join(f"{names[name]}=https://{address}:2380" for name, address in members.items()),
        "INITIAL_CLUSTER_STATE": "new",
        "INITIAL_CLUSTER_TOKEN": "k8s_etcd",
        "AUTO_COMPACTION_RETENTION": "8",
        "ELECTION_TIMEOUT": "5000",
        "HEARTBEAT_INTERVAL": "250",
        "EXPERIMENTAL_INITIAL_CORRUPT_CHECK": "True",
        "EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL": "5s",
        "LOG_LEVEL": "info",
        "MAX_REQUEST_BYTES": "1572864",
        "MAX_SNAPSHOTS": "5",
        "MAX_WALS": "5",
        "METRICS": "basic",
        "PROXY": "off",
        "QUOTA_BACKEND_BYTES": "2147483648",
        "SNAPSHOT_COUNT": "100000",
    }
    for side, is_checked in (("", "true"), ("PEER_", "True")):
        settings |= {
            f"{side}TRUSTED_CA_FILE": f"{ETCD_SSL}/ca.pem",
            f"{side}CERT_FILE": f"{ETCD_SSL}/member-{host}.pem",
            f"{side}KEY_FILE": f"{ETCD_SSL}/member-{host}-key.pem",
            f"{side}CLIENT_CERT_AUTH": is_checked,
        }
    return {f"ETCD_{name}": value for name, value in settings.items()}


def proxy_manifest(image):
    mount = {"name": "config", "mountPath": "/etc/nginx", "readOnly": True}
    spec = {
        "hostNetwork": True,
        "priorityClassName": "system-node-critical",
        "containers": [{"name": "nginx-proxy", "image": image, "volumeMounts": [mount]}],
        "volumes": [{"name": "config", "hostPath": {"path": "/etc/nginx"}}],
    }
    metadata = {"name": "nginx-proxy", "namespace": "kube-system", "labels": {"k8s-app": "kube-nginx"}}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
