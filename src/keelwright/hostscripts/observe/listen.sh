## Listens on PORTS until our SSH session ends, and accepts no connection.
set --
for port in $PORTS; do set -- "$@" -l "$ADDRESS:$port"; done
systemd-socket-activate "$@" sleep 900 </dev/null >/dev/null 2>&1 &
trap 'kill $! 2>/dev/null || true; wait' EXIT
until grep -q ":$(printf %04X "$port") 00000000:0000 0A" /proc/net/tcp; do
  tries=$((${tries:-0} + 1)); [ $tries -lt 100 ]; sleep 0.02
done
echo listening
timeout 900 head -n 1
