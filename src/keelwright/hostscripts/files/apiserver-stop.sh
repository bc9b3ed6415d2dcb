## Stops the API server $MAINPID gracefully.
# A server closes its idle connections when its last request ends, and a client that is just then
# sending on one loses that request. So one request is held open, while the server tells every busy
# client to come back on a new connection.
[ -n "${MAINPID:-}" ] || exit 0
body=@RUN@/apiserver-hold most=@MOST_SECONDS@
## The running process decides, since its unit may already be that of its successor.
delay=$(tr '\0' '\n' <"/proc/$MAINPID/cmdline" | sed -n 's/^--shutdown-delay-duration=0*\([0-9]*\)s$/\1/p' | tail -n 1)
seconds=$((${delay:-0} + 1))

hold() {
  ## The server says "100 Continue" once the request is in flight.
  timeout 2 head -n 1
  kill -TERM "$MAINPID"
  sleep $seconds
  # The server's port stays open for as long, until every kube-proxy has had the time to drop it or is known to have.
  tenths=$((10 * seconds))
  until [ -e @UNUSED@ ] || [ $tenths -ge $((10 * most)) ]; do sleep 0.1; tenths=$((tenths + 1)); done
  echo '{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}' >&3
  exec 3>&-
  cat
}

kill -CONT "$MAINPID"
rm -f $body @UNUSED@
if mkdir -p @RUN@ && mkfifo -m 600 $body; then
  # shellcheck disable=SC2094 # It is a pipe.
  curl -qs -o /dev/null -D - --noproxy '*' --http1.1 -m $((seconds + most + 2)) --cacert @CA@ \
    --local-port @LOCAL_PORTS@ --cert @CERT@ --key @KEY@ \
    -H 'Content-Type: application/json' -H 'Expect: 100-continue' \
    -X POST -T - @URL@/apis/authentication.k8s.io/v1/selfsubjectreviews <$body | hold 3>$body >/dev/null &
else
  kill -TERM "$MAINPID"
fi
# systemd sends a second SIGTERM when this script ends, and that one ends the server at once.
while kill -0 "$MAINPID" 2>/dev/null; do sleep 0.05; done
