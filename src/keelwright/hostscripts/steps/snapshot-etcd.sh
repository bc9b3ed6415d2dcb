## Saves a snapshot of the member at PORT in the folder TO, which keeps the newest three.
mkdir -p "$TO"
cd "$TO" || exit
rm -f ./*.part
printf '%s\n' ./* | sort -r | tail -n +3 | xargs rm -f
size=$(stat -c %s "$DATA/member/snap/db")
require_room $((2 * size))
timeout 900 "$BIN/etcdctl" --endpoints "https://127.0.0.1:$PORT" --cacert "$PKI/etcd/ca.crt" \
  --cert "$PKI/etcd/healthcheck-client.crt" --key "$PKI/etcd/healthcheck-client.key" \
  snapshot save "$(date -u +%Y%m%dT%H%M%SZ).db"
