## Unpacks a tar from standard input into WORK, and runs the arguments there. Prints their exit status and errors.
rm -rf "$WORK"; mkdir -p "$WORK"; cd "$WORK" || exit
trap 'rm -rf "$WORK"' EXIT
trap exit HUP PIPE TERM
tar -xf -
## The API server is on this host, and a proxy from /etc/environment would not reach it.
NO_PROXY='*' HOME=$PWD KUBECONFIG=$PWD/kubeconfig "$@" >/dev/null 2>errors &
helm=$!
## A helm that outlived its run would race the next run's, so it is killed once the lock is lost.
(while (eval "$CHECK_LOCK"); do sleep 1; done; kill -KILL $helm) >/dev/null 2>&1 9>&- &
watcher=$!
status=0; wait $helm || status=$?
## A watcher that has only just been forked would lose a TERM, and later kill whatever has helm's PID by then.
kill -KILL $watcher 2>/dev/null || true
echo $status; tail -c 3000 errors
