## An etcd member's recent log lines that match PATTERN. systemd restarts it every second, so 300 s are enough.
since=$(($(date +%s) - 300))
## Lines older than the data are about data that has been set aside. etcd touches the folder at every start, so its
## birth time counts. Where that is unknown, damage may be missed but is never invented.
made=$(stat -c %W "$DATA/member")
[ "$made" -gt 0 ] 2>/dev/null || made=$(stat -c %Y "$DATA/member")
[ "$made" -lt $since ] || since=$((made + 1))
journalctl -q -o cat -n 2000 --since "@$since" "_SYSTEMD_UNIT=$UNIT.service" | grep -aE "$PATTERN" | tail -n 40
