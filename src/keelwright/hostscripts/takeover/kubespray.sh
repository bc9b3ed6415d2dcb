## Functions for what Kubespray adds to kubeadm's cluster. They need functions.sh, and may run again after a kill.
# shellcheck disable=SC2153 # execute/takeover.py sets the variables.

## Its script deletes every pod that is named as those of the control plane are, and so would delete ours.
pause_renewals() {
  if systemctl -q is-enabled k8s-certs-renew.timer 2>/dev/null; then
    mkdir -p "$PARKED"; : >"$PARKED/.renewals"; sync -f "$PARKED"
    systemctl stop k8s-certs-renew.timer; systemctl -q disable k8s-certs-renew.timer
  fi
}

resume_renewals() {
  if [ -e "$PARKED/.renewals" ]; then systemctl -q enable --now k8s-certs-renew.timer; rm "$PARKED/.renewals"; fi
}

## The unit has the name of ours. It would bootstrap a new cluster without its data, so it goes before they do.
park_etcd_unit() {
  keep_unit etcd
  ca=$(sed -n 's/^ETCD_TRUSTED_CA_FILE=//p' "$ETCD_ENVIRONMENT")
  case $ca in /*/etcd/ssl/*) leave_keys_in "${ca%/*}" ;; esac
  systemctl stop etcd 2>/dev/null || [ ! -e "$UNITS/etcd.service" ]
  rm -rf "$UNITS/multi-user.target.wants/etcd.service" "$UNITS/etcd.service.d"
  if grep -qsx "$ETCD_UNIT_SIGN" "$UNITS/etcd.service"; then rm "$UNITS/etcd.service"; fi
  sync -f "$UNITS"
  systemctl daemon-reload
}

unpark_etcd_unit() {
  restore_unit etcd
  ## It reports that it has started only once it has a quorum.
  systemctl --no-block restart etcd
}

## `bypass_proxy PORT BALANCER_PORT`. The proxy keeps the connections that it has, until their API servers stop.
bypass_proxy() {
  nft -f - <<RULES
table $BYPASS {
  chain own { type nat hook output priority -120; }
}
flush chain $BYPASS own
add rule $BYPASS own ip daddr 127.0.0.1 tcp dport $1 tcp flags syn dnat to 127.0.0.1:$2
RULES
}

## The empty chain stays. Without any, the kernel would stop translating the connections that are still open.
end_bypass() { nft flush chain "$BYPASS" own 2>/dev/null || true; }

## `await_listener PORT PATTERN` waits until the port is free (`none`), the balancer's (`ours`) or `theirs`.
await_listener() {
  tries=0
  while :; do
    holder=none
    for pid in $(ss -Hltnp "src 127.0.0.1:$1" | grep -o 'pid=[0-9]*' | cut -d = -f 2); do
      if grep -qs /api-balancer.service "/proc/$pid/cgroup"; then holder=ours; else holder=theirs; fi
    done
    if echo $holder | grep -qxE "$2"; then return; fi
    tries=$((tries + 1))
    [ $tries -le 600 ] || { echo "the listener on 127.0.0.1:$1 is $holder, and should be $2" >&2; exit 1; }
    sleep 0.2
  done
}

park_proxy() {
  for manifest in $PROXY_MANIFESTS; do
    [ -f "$manifest" ] || continue
    mkdir -p "$PARKED/api-balancer"; cp -a "$manifest" "$PARKED/api-balancer"; sync -f "$PARKED"
    rm "$manifest"; sync "$STATIC_PODS"
  done
  await_listener "$1" 'none|ours'
}

unpark_proxy() {
  await_listener "$1" 'none|theirs'
  for path in "$PARKED"/api-balancer/*; do
    [ ! -e "$path" ] || publish_manifest "$path"
  done
  await_listener "$1" theirs
  end_bypass
  rm -rf "$PARKED/api-balancer"; sync -f "$STATE"
}
