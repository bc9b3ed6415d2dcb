## `pid_of COMPONENT` prints its PID, or 0, whether it runs as a unit, as our static pod or as kubeadm's.
# shellcheck disable=SC2013,SC2046,SC2086 # Every value is a PID, a UUID or a component's name, or a glob that must expand.
pod_pid() {
  read -r pod_uid noted_pid 2>/dev/null <@NOTES@/$1 || return 1
  grep -lzsxF KEELWRIGHT_POD=$pod_uid /proc/${noted_pid:-[0-9]*}/environ | cut -d / -f 3 | head -n 1 | grep .
}
kubeadm_pid() {
  for candidate in $(grep -lsxF $(printf %.15s $1) /proc/[0-9]*/comm | cut -d / -f 3); do
    if [ /proc/$candidate/ns/net -ef /proc/1/ns/net ]; then echo $candidate; return; fi
  done
  return 1
}
pid_of() {
  if [ -e @NOTES@/$1 ]; then
    pod_pid $1 || echo 0
  elif [ -f @STATIC_PODS@/$1.yaml ]; then
    kubeadm_pid $1 || echo 0
  else
    systemctl show --value -p MainPID $1
  fi
}
