"""The TCP ports that the components listen on, apart from the two that the cluster file sets."""

ETCD_CLIENT = 2379
ETCD_PEER = 2380
ETCD_METRICS = 2381
# Each auxiliary member takes those three, this much higher.
AUXILIARY_OFFSETS = (100, 200)
ETCD_BALANCER = 7379
API_BALANCER = 7443
RELAY = 7445
KUBELET_HEALTH = 10248
PROXY_METRICS = 10249
KUBELET = 10250
PROXY_HEALTH = 10256
CONTROLLER_MANAGER = 10257
SCHEDULER = 10259
KUBE_ROUTER_HEALTH = 20244

OWNERS = {
    ETCD_CLIENT: "etcd's client port",
    ETCD_PEER: "etcd's peer port",
    ETCD_METRICS: "etcd's metrics port",
    **{
        port + offset: "an auxiliary etcd member"
        for port in (ETCD_CLIENT, ETCD_PEER, ETCD_METRICS)
        for offset in AUXILIARY_OFFSETS
    },
    ETCD_BALANCER: "the control-plane nodes' etcd balancer",
    API_BALANCER: "every node's API server balancer",
    RELAY: "the relay of binaries between hosts",
    KUBELET_HEALTH: "the kubelet's health port",
    PROXY_METRICS: "kube-proxy's metrics port",
    KUBELET: "the kubelet",
    PROXY_HEALTH: "kube-proxy's health port",
    CONTROLLER_MANAGER: "the controller manager",
    SCHEDULER: "the scheduler",
    KUBE_ROUTER_HEALTH: "kube-router's health port",
}
