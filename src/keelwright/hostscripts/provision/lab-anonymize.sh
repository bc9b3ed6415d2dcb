## Removes from the root file system at $1 what each lab host must get for itself.
rm -f "$1"/etc/systemd/system/*.wants/haproxy.service "$1"/etc/systemd/system/*.wants/keepalived.service
rm -f "$1"/etc/ssh/ssh_host_* "$1/etc/hostname" "$1/etc/resolv.conf" "$1/var/lib/dbus/machine-id"
echo 'HostKey /etc/ssh/ssh_host_ed25519_key' >"$1/etc/ssh/sshd_config.d/lab.conf"
