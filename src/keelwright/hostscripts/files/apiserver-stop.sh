## Stops the API server $MAINPID gracefully.
# A server closes its idle connections when its last request ends, and a client that is just then
# sending on one loses that request. So one request is held open, while the server tells every busy
# client to come back on a new connection.
[ -n "${MAINPID:-}" ] || exit 0
{ sleep @HOLD_SECONDS@; echo '{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}'; } |
  curl -qs -o /dev/null --noproxy '*' --http1.1 -m @TIMEOUT@ --cacert @CA@ \
    --local-port @LOCAL_PORTS@ \
    --cert @CERT@ --key @KEY@ -H 'Content-Type: application/json' \
    -X POST -T - @URL@/apis/authentication.k8s.io/v1/selfsubjectreviews &
kill -TERM "$MAINPID"
kill -CONT "$MAINPID"
# systemd sends a second SIGTERM when this script ends, and that one ends the server at once.
while kill -0 "$MAINPID" 2>/dev/null; do sleep 0.1; done
