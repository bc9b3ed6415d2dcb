## What kubeadm has put on a host, as tagged lines for observe/kubeadm.py. It changes nothing.
encoded() { printf '%s ' "$1"; printf %s "$2" | base64 -w0; printf ' '; base64 -w0 <"$3"; echo; }
is_small_text() { [ -f "$1" ] && [ "$(stat -Lc %s "$1")" -le 1000000 ] && grep -qI . "$1"; }
for path in "$STATIC_PODS"/* "$KUBEADM_PKI"/*.* "$KUBEADM_PKI"/etcd/*; do
  if is_small_text "$path"; then encoded file "$path" "$path"; fi
done
for name in $POD_NAMES kubelet; do
  [ "$name" = kubelet ] || [ -f "$STATIC_PODS/$name.yaml" ] || continue
  pid=$(kubeadm_pid "$name") || continue
  echo "running $name"
  [ "$name" != kubelet ] || encoded command - "/proc/$pid/cmdline"
  ## The files that its flags name, as the process sees them through its mounts.
  tr '\0' '\n' <"/proc/$pid/cmdline" | grep -v -e ^--audit-log-path -e ^--log | sed -n 's|^--[^=]*=/|/|p' |
    while read -r path; do
      if is_small_text "/proc/$pid/root$path"; then encoded named "$name $path" "/proc/$pid/root$path"; fi
    done
done
sed -n 's/^ *server: */server /p' /etc/kubernetes/admin.conf 2>/dev/null || true
