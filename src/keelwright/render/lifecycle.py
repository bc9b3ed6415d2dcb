"""How a unit runs its component as a static pod.

The unit stays the handle under both runtimes. So a pod has the same conditions for starting, is stopped without the
kubelet's help, and is made anew from the present files each time that it ends.
"""

from keelwright.model import paths
from keelwright.model.services import Effect, File

UID_MARK, ENVIRONMENT_MARK = "@UID@", "@ENVIRONMENT@"
PROGRAM_VARIABLE = "KEELWRIGHT_PROGRAM"
NOTES = f"{paths.PODS}/notes"
_SECONDS_FOR_THE_KUBELET = 60

# `pid_of COMPONENT` prints its process under either runtime, or 0.
PID_FUNCTIONS = f"""\
pod_pid() {{
  read -r pod_uid noted_pid 2>/dev/null <{NOTES}/$1 || return 1
  grep -lzsxF KEELWRIGHT_POD=$pod_uid /proc/${{noted_pid:-[0-9]*}}/environ | cut -d / -f 3 | head -n 1 | grep .
}}
kubeadm_pid() {{
  for candidate in $(grep -lsxF $(printf %.15s $1) /proc/[0-9]*/comm | cut -d / -f 3); do
    if [ /proc/$candidate/ns/net -ef /proc/1/ns/net ]; then echo $candidate; return; fi
  done
  return 1
}}
pid_of() {{
  if [ -e {NOTES}/$1 ]; then
    pod_pid $1 || echo 0
  elif [ -f {paths.STATIC_PODS}/$1.yaml ]; then
    kubeadm_pid $1 || echo 0
  else
    systemctl show --value -p MainPID $1
  fi
}}
"""

SCRIPT = File(
    f"{paths.CONFIG}/lifecycle",
    f"""\
# `run`, `stop` or `end` the component $2. The last two also serve one that is a plain process.
{PID_FUNCTIONS}\
action=$1 name=$2; shift 2
note={NOTES}/$name manifest={paths.PODS}/$name.json link={paths.STATIC_PODS}/$name.yaml
umask 077

publish() {{
  uid=$(cat /proc/sys/kernel/random/uuid)
  environment=$({{ echo KEELWRIGHT_POD=$uid; env | grep ^ETCD_INITIAL_CLUSTER; }} |
    sed 's/^\\([^=]*\\)=\\(.*\\)/{{"name": "\\1", "value": "\\2"}}/' | paste -sd ,)
  mkdir -p {NOTES} {paths.STATIC_PODS} "$@"
  echo $uid >$note
  sed -e "s|^ *\\"{ENVIRONMENT_MARK}\\"|$environment|" -e "s|^\\( *\\"uid\\": \\"\\){UID_MARK}|\\1$uid|" \\
    {paths.config("$name", "pod.json")} >$manifest
  # A link into /run, so that after a power cut no pod starts before its unit says so.
  rm -f $link
  ln -s $manifest $link
}}
without_stamps() {{ stdbuf -oL cut -d ' ' -f 4-; }}

case $action in
  run)
    publish "$@" || exit
    log=/var/log/pods/kube-system_*_$uid/$name/0.log
    echo "waiting for the kubelet to start its pod: see journalctl -u kubelet"
    for _ in $(seq {_SECONDS_FOR_THE_KUBELET * 4}); do
      if [ -s $log ]; then has_run=1; fi
      if pid=$(pod_pid $name); then
        echo $uid $pid >$note.new && mv $note.new $note
        tail --pid=$pid -s 0.2 -n +1 -F $log 2>/dev/null | without_stamps
        exit 0
      fi
      if [ -n "${{has_run:-}}" ]; then cat $log | without_stamps; exit 1; fi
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
    [ -e $note ] || exit 0
    rm -f $link $manifest
    # The kubelet may be about to start it.
    read -r _ pid <$note; [ -n "$pid" ] || sleep 2
    while pid=$(pod_pid $name); do kill -KILL $pid; sleep 0.05; done
    rm -f $note
    ;;
esac
""",
    effect=Effect.NONE,
)
