## Functions that print a host's files as tagged lines for observe/kubeadm.py. They need `kubeadm_pid`.
encoded() { printf '%s ' "$1"; printf %s "$2" | base64 -w0; printf ' '; base64 -w0 "$3"; echo; }
is_small_text() { [ -f "$1" ] && [ "$(stat -Lc %s "$1")" -le 1000000 ] && grep -qI . "$1"; }
## `read_named COMPONENT PATH` prints the file as the process sees it through its mounts.
read_named() {
  seen=/proc/$(kubeadm_pid "$1")/root$2 || return 0
  if is_small_text "$seen"; then encoded named "$1 $2" "$seen"; fi
}
