## Finishes the root file system at $1 for the lab's QEMU guests.

set -e
umask 022
systemctl --quiet --root="$1" mask apt-daily.timer apt-daily-upgrade.timer systemd-firstboot.service
systemctl --quiet --root="$1" disable NetworkManager NetworkManager-wait-online
systemctl --quiet --root="$1" enable systemd-networkd systemd-resolved
mkdir -p "$1/etc/systemd/resolved.conf.d"
## resolved would otherwise fall back on public servers.
printf '[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n' >"$1/etc/systemd/resolved.conf.d/lab.conf"
