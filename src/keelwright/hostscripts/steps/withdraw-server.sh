## On a node, while the API server of the host SERVER stops. It prints whether it can tell when kube-proxy has dropped
## ENDPOINT, and waits for a line. Then it tells the balancer, and ends once no new connection goes to that server.
is_in_service() {
  case $mode in
    iptables) iptables -w 1 -t nat -S | grep -qF -- "--to-destination $ENDPOINT" ;;
    nftables) nft list table ip kube-proxy | grep -qF "dnat to $ENDPOINT" ;;
  esac
}
## Not every curl speaks telnet. haproxy runs what comes before the last semicolon, and rejects the rest of the request.
tell_balancer() {
  curl -qs -m 1 --noproxy '*' --http0.9 --unix-socket "$ADMIN_SOCKET" -o /dev/null -X "$1" http://balancer/ || true
}

for mode in iptables nftables unknown; do
  [ $mode = unknown ] || ! is_in_service 2>/dev/null || break
done
echo "$mode"
read -r _
## The next health check overrides these, so a run that is killed leaves nothing to undo. A peer may have restarted
## so recently that the balancer has not checked it yet.
orders=
for peer in $READY_PEERS; do orders="${orders}set server servers/$peer health up; "; done
tell_balancer "${orders}set server servers/$SERVER health down;"
[ "$mode" != unknown ] || exit 0
for _ in $(seq 20); do
  is_in_service || exit 0
  sleep 0.15
done
fail "kube-proxy still sends connections to it"
