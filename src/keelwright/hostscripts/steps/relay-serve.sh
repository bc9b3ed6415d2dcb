## Serves the folder SERVED over HTTP, as the user nobody. It ends with the SSH session, or with the run's lock if the
## session only hangs.
umask 022
: >"$SERVING"
rm -rf "$SERVED"
mkdir -p "$SERVED"
cd "$SERVED" || exit
trap 'kill $! 2>/dev/null || true; rm -rf "$SERVED" "$SERVING"; wait' EXIT
trap exit HUP PIPE TERM
setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs --pdeathsig TERM \
  systemd-socket-activate --accept --inetd -l "$ADDRESS:$PORT" sh -c "$ANSWER" </dev/null >/dev/null 2>&1 &
until ss -Hltnp src "$ADDRESS:$PORT" | grep -q "pid=$!,"; do
  tries=$((${tries:-0} + 1))
  if ! kill -0 $! 2>/dev/null || [ $tries -ge 100 ]; then fail "nothing could listen at $PORT"; fi
  sleep 0.03
done
echo listening
while (eval "$CHECK_LOCK") 2>/dev/null; do
  if timeout "$INTERVAL" head -n 1; then break; fi
done
