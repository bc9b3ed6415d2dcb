## Functions that end a node's pods and its pod network. They need delete.sh, and may run again after a kill.
is_ours() { grep -qsx "$UNITS/$1.service" "$CONFIG/$1/manifest"; }

## Nothing that is being removed is worth systemd's stop timeout of 90 s.
end_unit() {
  timeout 10 systemctl stop "$1" 2>/dev/null && return
  systemctl kill --signal=KILL "$1" 2>/dev/null || true
  systemctl stop "$1" 2>/dev/null || true
}

## Killed, it would leave its VIP on the interface, while another node takes that too.
end_kube_vip() {
  grep -lsx kube-vip /proc/[0-9]*/comm | cut -d / -f 3 | while read -r pid; do
    if grep -qs kubepods "/proc/$pid/cgroup" && kill -TERM "$pid"; then
      timeout 10 tail --pid="$pid" -s 0.1 -f /dev/null || true
    fi
  done
}

end_pods() {
  if is_ours kubelet; then
    end_unit kubelet
    end_kube_vip
    systemctl kill --signal=KILL kubepods.slice 2>/dev/null || true
    end_unit kubepods.slice
  fi
  [ -e "$CONFIG/containerd/manifest" ] || return 0
  for kind in tasks containers $(! is_ours containerd || echo images); do
    names=$(timeout 10 "$CTR" -n k8s.io "$kind" list -q 2>/dev/null || true)
    # shellcheck disable=SC2086 # Each name is an argument.
    [ -z "$names" ] || timeout 60 "$CTR" -n k8s.io "$kind" delete $names >/dev/null 2>&1 || true
  done
  folders=/var/lib/kubelet
  if is_ours containerd; then
    ## A plain stop leaves the shims running.
    systemctl kill --signal=KILL containerd 2>/dev/null || true
    end_unit containerd
    folders="$folders /run/containerd"
  fi
  for folder in $folders; do unmount_below "$folder"; done
  for folder in $folders; do empty_folder "$folder"; done
  for namespace in /run/netns/cni-*; do
    umount "$namespace" 2>/dev/null || true
    rm -f "$namespace"
  done
  delete_trees /run/cni /var/log/pods /var/log/containers
}

end_pod_network() {
  if is_ours kube-router; then
    end_unit kube-router
    eval "$DELETE_POLICY_RULES"
  fi
  if is_ours kube-proxy; then
    end_unit kube-proxy
    "$BINARIES/kube-proxy/current/kube-proxy" --cleanup >/dev/null 2>&1 || true
  fi
  if is_ours pod-network; then
    end_unit pod-network
    ip -4 route flush proto "$ROUTE_PROTOCOL"
    ip -6 route flush proto "$ROUTE_PROTOCOL" 2>/dev/null || true
    nft delete table "$POD_NETWORK_TABLE" 2>/dev/null || true
    ip link delete "$BRIDGE" 2>/dev/null || true
  fi
}
