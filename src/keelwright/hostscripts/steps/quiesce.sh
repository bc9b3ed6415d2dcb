## Functions that print "armed" and then wait for a line, so that they act within one round trip. They need `pid_of`.

## For at most $1 seconds. The server continues at the next line, when the session ends, or when the timer fires.
pause_api_server() {
  server=$(pid_of kube-apiserver)
  command -v setsid >/dev/null
  echo armed
  read -r _
  if [ "$server" != 0 ]; then
    trap 'kill -CONT "$server"' EXIT
    setsid sh -c "sleep $1; kill -CONT $server" </dev/null >/dev/null 2>&1 9>&- &
    kill -STOP "$server" 2>/dev/null || true
  fi
  echo paused
  read -r _
}

## Drops the requests to the address $1 and port $2, which TCP then retransmits. The kernel ends that after $3 ms.
hold_requests() {
  trap 'nft delete table ip keelwright_hold' EXIT
  nft -f - <<RULES
table ip keelwright_hold {
  set ports { type inet_service; flags timeout; }
  chain input { type filter hook input priority -10; ip daddr $1 tcp dport @ports tcp flags psh drop; }
}
RULES
  echo armed
  read -r _
  nft add element ip keelwright_hold ports "{ $2 timeout $3ms }"
  echo holding
  timeout 5 head -n 1
}

## Ends the component $1, whose client port is $2. systemd restarts it a second later, unless it is stopped by then.
end_member() {
  member=$(pid_of "$1")
  echo armed
  read -r _
  [ "$member" = 0 ] || kill -TERM "$member" 2>/dev/null || true
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    [ -n "$(ss -Htn state established "( sport = :$2 )")" ] || break
    sleep 0.01
  done
  echo ended
}
