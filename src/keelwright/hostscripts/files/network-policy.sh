#!/bin/sh
# Runs kube-router's policy controller.
#   run COMMAND...  becomes the controller, and ends it if a firewall reload takes its rules away
#   check           says why policies are not enforced, and fails
set -u
# shellcheck source=/dev/null
. "${0%/*}/settings"
: "$TABLES" "$HEALTH" "$API_PORT" "$NODE" "$CA" "$CERTIFICATE" "$KEY"

# The chain gets its jumps at the end of the first sync, and a flush leaves it empty.
has_rules() {
  for table in $TABLES; do
    case $(nft "list chain ${table%:*} ${table#*:} KUBE-ROUTER-FORWARD" 2>/dev/null) in
      *jump*) ;;
      *) echo "the nftables table ${table#*:} has no rules"; return 1 ;;
    esac
  done
}

has_node() {
  curl -qfsS --noproxy '*' -m 5 --cacert "$CA" --cert "$CERTIFICATE" --key "$KEY" \
    --resolve "kubernetes:$API_PORT:127.0.0.1" "https://kubernetes:$API_PORT/api/v1/nodes/$NODE" | grep -q InternalIP
}

# The controller makes its tables only as it starts, and without them it goes on and enforces nothing.
guard() {
  tries=0
  until has_rules >/dev/null || [ $tries -ge 120 ]; do
    tries=$((tries + 1))
    sleep 1
  done
  while fault=$(has_rules); do sleep 2; done
  echo "$fault: restarting kube-router"
  kill -KILL "$1"
}

case $1 in
  run)
    shift
    # It exits at once unless the kubelet has reported the node's address.
    until has_node; do sleep 1; done
    guard $$ &
    exec "$@"
    ;;
  check) curl -qfsS --noproxy '*' -m 3 -o /dev/null "$HEALTH" && has_rules ;;
  *) exit 2 ;;
esac
