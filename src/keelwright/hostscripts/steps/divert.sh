## Forwards new connections to this host's API server to PEER. The rules time out, in case this run is killed.
nft delete table "$TABLE" 2>/dev/null || true
## Where forwarding is denied, a connection would hang. One that is refused can be retried elsewhere at once.
[ "$(cat /proc/sys/net/ipv4/ip_forward)" = 1 ] || exit 0
if systemctl -q is-active firewalld || nft list chains | grep -q 'hook forward .*policy drop'; then exit 0; fi
## kube-vip, and Kubespray's kube-proxy, call it on 127.0.0.1. A starting server calls itself there only without ::1.
if ip -o address show dev lo | grep -q 'inet6 ::1/'; then local_clients=from_all; else local_clients=from_root; fi
nft -f - <<RULES
table $TABLE {
  set from_all { type inet_service; flags timeout; elements = { $PORT timeout 180s }; }
  set from_root { type inet_service; flags timeout; elements = { $PORT timeout 60s }; }
  chain arriving {
    type nat hook prerouting priority -110;
    fib daddr type local tcp dport @from_all dnat to $PEER
  }
  chain own {
    type nat hook output priority -110;
    ip daddr $ADDRESS tcp dport @from_root tcp sport != $UNDIVERTED_PORTS dnat to $PEER
    ip daddr 127.0.0.1 tcp dport @$local_clients dnat to 127.0.0.1:$BALANCER_PORT
    ip daddr $ADDRESS tcp dport @from_all meta skuid != 0 dnat to $PEER
  }
  chain leaving {
    type nat hook postrouting priority 90;
    ct status dnat ip daddr $PEER tcp dport $PORT masquerade
  }
}
RULES
