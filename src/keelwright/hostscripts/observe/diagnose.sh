## A host's part of a support archive: a line for each entry, with its name and its last MOST_BYTES in base64.
## It takes no process list and no other unit's journal, since those are not ours to pass on.
entry() {
  name=$1; shift
  printf '%s ' "$name"
  timeout -k 1 10 "$@" </dev/null 2>&1 | tail -c "$MOST_BYTES" | base64 -w0; echo
}
facts() { entry "$1.txt" sh -c "$2"; }
journal="journalctl -q --no-pager --utc -o short-iso-precise -n $JOURNAL_LINES"

for path in $FILES; do
  ## containerd's configuration ends with the logins to registries.
  # shellcheck disable=SC2016 # `$d` is sed's.
  if [ ! -L "$path" ] && [ -f "$path" ]; then entry "files$path" sed '/^ *\[.*\.auth\]/,$d' "$path"; fi
done
units=
for unit in $COMPONENTS; do
  units="$units $unit.service"
  pod_logs="/var/log/pods/kube-system_$unit-${HOST}_*/*/*.log"
  entry "journal/$unit.log" sh -c "$journal -u $unit; tail -qn $JOURNAL_LINES $pod_logs 2>/dev/null"
done
entry journal/keelwright.log sh -c "$journal -u 'keelwright-*'"
entry journal/kernel.log sh -c "$journal -k -p warning"
facts system 'uname -a; cat /etc/os-release; date -u; uptime; cat /proc/meminfo /proc/swaps /proc/pressure/*'
facts versions "systemctl --version; haproxy -v; keepalived -v; nft -v; ls -ld $BINARIES/*/*"
facts units "systemctl --no-pager --all list-units $units 'keelwright-*'; systemctl --no-pager --failed"
facts addresses 'ip -s link; ip address; ip neighbour'
facts routes 'ip rule; ip -4 route show table all; ip -6 route show table all; cat /etc/resolv.conf'
facts sockets 'ss -s; ss -ltunp'
facts nft 'nft list ruleset'
facts iptables 'iptables-save; ip6tables-save'
facts disks "df -lPh; df -lPi; lsblk; findmnt -T $STATE; ls -l $STATE"
echo end
