#!/bin/sh
# Keeps a member down once a restore or a recovery has gone on without it.
#   check  before the member starts: fails if another host has a newer store, or ever had
#   watch  while the member runs, since its host may only have been cut off
folder=${0%/*}

read_settings() {
  # shellcheck source=/dev/null
  . "$folder/settings"
  : "$PEERS" "$PKI" "$KEY" "$FIRST_REVISION" "$TOKEN_FILE" "$MARK"
  own=$(cat "$TOKEN_FILE" 2>/dev/null)
}

# A new store holds its token and its first revision under $KEY. A peer needs no quorum to answer.
has_newer() {
  announced=$(
    curl -qfs --noproxy '*' --connect-timeout 1 -m 3 --cacert "$PKI/ca.crt" \
      --cert "$PKI/healthcheck-client.crt" --key "$PKI/healthcheck-client.key" \
      -d "{\"key\": \"$KEY\", \"serializable\": true}" "$1/v3/kv/range" |
      sed -n 's/.*"value": *"\([^"]*\)".*/\1/p' | base64 -d
  )
  [ "${announced% *}" != "$own" ] && [ "${announced#* }" -gt "$FIRST_REVISION" ] 2>/dev/null
}

is_superseded() {
  read_settings
  # The mark names the data, so it means nothing once the host has joined the new store.
  if [ -e "$MARK" ] && [ "$(cat "$MARK")" = "$own" ]; then return; fi
  witnesses=$(
    for peer in $PEERS; do
      has_newer "$peer" && echo "$peer" &
    done
    wait
  )
  [ -n "$witnesses" ] || return 1
  { echo "$own" >"$MARK" && sync "$MARK"; } || true
}

case $1 in
  check)
    if is_superseded; then
      echo "error: a restore or a recovery has replaced this member's store, as $MARK notes: run keelwright apply"
      exit 1
    fi
    ;;
  watch)
    (
      while sleep 10; do
        if is_superseded; then exec systemctl --no-block restart etcd; fi
      done
    ) &
    ;;
esac
