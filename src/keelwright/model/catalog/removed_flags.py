"""Flags and admission plugins that older clusters often set, and with which a supported release does not start."""

from keelwright.model.catalog.versions import Series

# Gone from every supported release.
_LONG_AGO: Series = (1, 0)
_KLOG = "logtostderr alsologtostderr log-dir log-file log-file-max-size stderrthreshold"
_FLAGS = {
    "apiServer": f"{_KLOG} insecure-port insecure-bind-address port address basic-auth-file enable-swagger-ui "
    "kubelet-https service-account-api-audiences experimental-encryption-provider-config target-ram-mb",
    "controllerManager": f"{_KLOG} port address pod-eviction-timeout experimental-cluster-signing-duration "
    "horizontal-pod-autoscaler-use-rest-clients enable-taint-manager deleting-pods-qps",
    "scheduler": f"{_KLOG} port address policy-config-file policy-configmap algorithm-provider",
    "kubelet": f"{_KLOG} network-plugin network-plugin-mtu cni-bin-dir cni-conf-dir cni-cache-dir container-runtime "
    "docker-endpoint image-pull-progress-deadline dynamic-config-dir allow-privileged non-masquerade-cidr",
}
# By component and flag: the first minor without it.
_REMOVED_IN: dict[str, dict[str, Series]] = {
    component: dict.fromkeys(names.split(), _LONG_AGO) for component, names in _FLAGS.items()
}
_REMOVED_IN["apiServer"] |= {"cloud-provider": (1, 33), "cloud-config": (1, 33)}

REMOVED_PLUGINS = frozenset(
    (
        *("PodSecurityPolicy", "PodPreset", "SecurityContextDeny", "PersistentVolumeLabel"),
        *("DenyEscalatingExec", "DenyExecOnPrivileged", "Initializers"),
    )
)


def is_removed(component: str, flag: str, release: Series) -> bool:
    """`component` is its key below `kubernetes` in the cluster file."""
    first = _REMOVED_IN.get(component, {}).get(flag)
    return first is not None and release >= first
