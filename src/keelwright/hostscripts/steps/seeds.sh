## Functions that make the snapshot SEED, and restore a member of the new etcd cluster ETCD_TOKEN from it.

## Runs a private one-member etcd on $1/data, and saves $1/snapshot. The value of the key $2 goes to $1/value.
snapshot_of() (
  cd "$1" || exit
  client=unix://client:0 peer=unix://peer:0
  if [ -d data ]; then alone=--force-new-cluster; else alone=; fi
  "$ETCD_BINARIES/etcd" --data-dir data $alone --name scratch --initial-cluster scratch=$peer \
    --listen-client-urls $client --advertise-client-urls $client --quota-backend-bytes 68719476736 \
    --listen-peer-urls $peer --initial-advertise-peer-urls $peer --heartbeat-interval 20 --election-timeout 200 \
    >log 2>&1 </dev/null 9>&- &
  member=$!
  trap 'kill -KILL $member 2>/dev/null' EXIT
  tries=0
  until etcdctl --endpoints $client --dial-timeout 1s --command-timeout 1s get none >/dev/null 2>&1; do
    tries=$((tries + 1))
    if ! kill -0 $member 2>/dev/null || [ $tries -gt 600 ]; then tail -n 2 log >&2; exit 1; fi
    sleep 0.1
  done
  [ $# = 1 ] || etcdctl --endpoints $client get --print-value-only "$2" | head -c -1 >value
  etcdctl --endpoints $client snapshot save snapshot >/dev/null
)
etcdctl() { "$ETCD_BINARIES/etcdctl" "$@"; }
revision_of() { "$ETCD_BINARIES/etcdutl" snapshot status "$1" -w fields | sed -n 's/^"Revision" : //p' | grep .; }
## This file comes last, since it says that the seed is complete.
record_revision() { echo "$1" >"$SEED.draft"; sync "$SEED.draft"; mv "$SEED.draft" "$SEED.revision"; sync "$SEED_FOLDER"; }

delete_earlier_seeds() {
  install -d -m 700 "$STATE" "$SEED_FOLDER"
  find "$SEED_FOLDER" -mindepth 1 -maxdepth 1 ! -name "$ETCD_TOKEN.*" -exec rm -rf {} +
}

## Reads the seed from standard input. $1 is its size, and $2 its digest.
receive_seed() {
  delete_earlier_seeds
  require_room $((2 * $1))
  echo ready
  trap 'rm -f "$SEED.part"' EXIT
  digest=$(tee "$SEED.part" | sha256sum)
  [ "$digest" = "$2  -" ] || fail "it arrived with the wrong digest"
  revision=$(revision_of "$SEED.part")
  sync "$SEED.part"
  ## Only the end is under the lock check, so that an upload that hangs keeps no later run waiting.
  eval "$CHECK_LOCK"
  mv "$SEED.part" "$SEED"
  record_revision "$revision"
}

## $1 is the component, $2 its data folder, and $3 the key of a lease that tells when it was last written to.
snapshot_survivor() {
  delete_earlier_seeds
  size=$(du -sb "$2" | cut -f 1)
  require_room $((3 * ${size:-0}))
  kill_component "$1"
  trap 'rm -rf "$SEED.work"' EXIT
  mkdir -p "$SEED.work/data"
  cp -a "$2/member" "$SEED.work/data/"
  if output=$(snapshot_of "$SEED.work" "$3" 2>&1) && revision=$(revision_of "$SEED.work/snapshot"); then
    mv "$SEED.work/snapshot" "$SEED"
    mv "$SEED.work/value" "$SEED.lease"
    echo "its data is at revision $revision"
  else
    revision=unusable
    echo "its data cannot be used: $(printf '%s\n' "$output" | tail -n 1 | cut -c 1-300)"
  fi
  record_revision "$revision"
}

reuse_seed() {
  for part in '' .lease .revision; do [ ! -e "$1$part" ] || ln -f "$1$part" "$SEED$part"; done
  sync "$SEED_FOLDER"
}

## The arguments are options of `etcdutl snapshot restore`. Without a SEED, the member is empty.
restore_member() {
  [ ! -e "$DATA/member" ] || fail "$DATA is not empty"
  ## Inside the data folder, which may be a mount point, so that the last move is a rename.
  work=$DATA/.restoring
  rm -rf "$work"
  install -d -m 700 "$DATA" "$work"
  trap 'rm -rf "$work"' EXIT
  [ -n "$SEED" ] || snapshot_of "$work"
  "$ETCD_BINARIES/etcdutl" snapshot restore "${SEED:-$work/snapshot}" --mark-compacted "--data-dir=$work/restored" "$@"
  eval "$WRITE_TOKEN"
  sync -f "$work"
  mv -T "$work/restored/member" "$DATA/member"
  sync "$DATA"
  rm -rf "$SEED_FOLDER"
}
