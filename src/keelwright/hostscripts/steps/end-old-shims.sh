## Kills the sandbox of each pod whose shim is of another containerd than CURRENT, and prints the sandbox's id.
## The kubelet then stops the pod's containers gracefully and makes a new sandbox. That also works for a static pod,
## which the API cannot restart.
wanted=$(readlink -f "$CURRENT")
## The kernel cuts the name containerd-shim-runc-v2 to 15 characters.
# shellcheck disable=SC2013 # Each line is one number.
for pid in $(grep -lsxF containerd-shim /proc/[0-9]*/comm | cut -d / -f 3); do
  case $(readlink "/proc/$pid/exe" || true) in
    "$wanted"/*) continue ;;
    "${wanted%/*}"/*) ;;
    *) continue ;;
  esac
  words=$(tr '\0' ' ' <"/proc/$pid/cmdline") || continue
  case $words in *" -namespace k8s.io "*) ;; *) continue ;; esac
  ## A shim without children has no container left, whether or not it exits.
  grep -qsx "PPid:.$pid" /proc/[0-9]*/status || continue
  id=${words##* -id }; id=${id%% *}
  timeout 10 "$CURRENT/ctr" -n k8s.io tasks kill --signal SIGKILL "$id" >/dev/null 2>&1 || true
  echo "$id"
done
