## What kubeadm has put on a host, as tagged lines for observe/kubeadm.py. It changes nothing. It needs reading.sh.

## The certificates are reported under kubeadm's usual folder, wherever `certificatesDir` has put them.
pki=$(sed -n 's|^ *- --client-ca-file=\(/.*\)/ca\.crt$|\1|p' "$STATIC_PODS/kube-apiserver.yaml" 2>/dev/null | tail -n 1)
[ -n "$pki" ] || pki=$(readlink -f "$KUBEADM_PKI" || echo "$KUBEADM_PKI")
echo "pki $pki"
for path in "$pki"/*.* "$pki"/etcd/*; do
  if is_small_text "$path"; then encoded file "$KUBEADM_PKI${path#"$pki"}" "$path"; fi
done
for path in "$STATIC_PODS"/*; do
  if is_small_text "$path"; then encoded file "$path" "$path"; fi
done
for name in $POD_NAMES kubelet; do
  [ "$name" = kubelet ] || [ -f "$STATIC_PODS/$name.yaml" ] || continue
  pid=$(kubeadm_pid "$name") || continue
  echo "running $name"
  [ "$name" != kubelet ] || encoded command - "/proc/$pid/cmdline"
  tr '\0' '\n' <"/proc/$pid/cmdline" | grep -v -e ^--audit-log-path -e ^--log | sed -n 's|^--[^=]*=/|/|p' |
    while read -r path; do read_named "$name" "$path"; done
done
sed -n 's/^ *server: */server /p' /etc/kubernetes/admin.conf 2>/dev/null || true
sed -n 's/^ *server: */kubelet-server /p' /etc/kubernetes/kubelet.conf 2>/dev/null || true

## Kubespray's etcd. Its variant for Docker has the same unit, but the main process is not etcd.
if grep -qsx "$ETCD_UNIT_SIGN" "$UNITS/etcd.service"; then
  pid=$(systemctl show --value -p MainPID etcd)
  if [ "$pid" = 0 ]; then
    echo "etcd-version"
  elif grep -qx etcd "/proc/$pid/comm"; then
    echo "running etcd"
    env -i "/proc/$pid/exe" --version | sed -n 's/^etcd Version: /etcd-version /p'
    encoded etcd-command - "/proc/$pid/cmdline"
    grep -z ^ETCD_ "/proc/$pid/environ" | encoded etcd-environment - -
    ca=$(tr '\0' '\n' <"/proc/$pid/environ" | sed -n 's/^ETCD_TRUSTED_CA_FILE=//p')
    for path in "$ca" "${ca%.pem}-key.pem"; do
      if is_small_text "$path"; then encoded file "$path" "$path"; fi
    done
  fi
fi
