# shellcheck disable=SC2086,SC2125 # Every value is a PID, a UUID or a path of ours. $log is a glob that must expand.
# `run`, `stop` or `end` the component $2. The last two also serve one that is a plain process.
@PID_FUNCTIONS@
action=$1 name=$2; shift 2
note=@NOTES@/$name manifest=@PODS@/$name.json link=@STATIC_PODS@/$name.yaml
umask 077

publish() {
  uid=$(cat /proc/sys/kernel/random/uuid)
  environment=$({ echo KEELWRIGHT_POD=$uid; env | grep ^ETCD_INITIAL_CLUSTER; } |
    sed 's/^\([^=]*\)=\(.*\)/{"name": "\1", "value": "\2"}/' | paste -sd ,)
  mkdir -p @NOTES@ @STATIC_PODS@ "$@"
  echo $uid >$note
  sed -e "s|^ *\"@ENVIRONMENT@\"|$environment|" -e "s|^\( *\"uid\": \"\)@UID@|\1$uid|" \
    @CONFIG@/$name/pod.json >$manifest
  # A link into /run, so that after a power cut no pod starts before its unit says so.
  rm -f $link
  ln -s $manifest $link
}
without_stamps() { stdbuf -oL cut -d ' ' -f 4-; }

case $action in
  run)
    publish "$@" || exit
    log=/var/log/pods/kube-system_*_$uid/$name/0.log
    echo "waiting for the kubelet to start its pod: see journalctl -u kubelet"
    for _ in $(seq 240); do
      if [ -s $log ]; then has_run=1; fi
      if pid=$(pod_pid $name); then
        echo $uid $pid >$note.new && mv $note.new $note
        tail --pid=$pid -s 0.2 -n +1 -F $log 2>/dev/null | without_stamps
        exit 0
      fi
      if [ -n "${has_run:-}" ]; then cat $log | without_stamps; exit 1; fi
      sleep 0.25
    done
    # One that has not reached the API since its start keeps the former pod of this name, and lets no other run.
    systemctl --no-block try-restart kubelet
    exit 1
    ;;
  stop)
    if [ -e $note ]; then MAINPID=$(pod_pid $name) || exit 0; export MAINPID; fi
    if [ $# = 1 ]; then exec sh "$1"; fi
    [ -e $note ] || exit 0
    kill -TERM $MAINPID; kill -CONT $MAINPID
    while kill -0 $MAINPID 2>/dev/null; do sleep 0.05; done
    ;;
  end)
    if [ -e $note ]; then
      rm -f $link $manifest
      # The kubelet may be about to start it.
      read -r _ pid <$note; [ -n "$pid" ] || sleep 2
      while pid=$(pod_pid $name); do kill -KILL $pid; sleep 0.05; done
      rm -f $note
    fi
    [ ! -e @CONFIG@/$name/hooks ] || sh @CONFIG@/$name/hooks ended || true
    ;;
esac
