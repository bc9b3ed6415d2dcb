## Functions that install the archive with the digest ARCHIVE_SHA256 as the folder UNPACKED. A script calls
## `begin_upload`, then `receive_stream` or `unpack_archive`, then `finish_upload`.
begin_upload() {
  umask 022
  [ "$BE_NICE" = False ] || renice -n 15 -p $$ >/dev/null 2>&1 || true
  ## Another version of the same binary may be arriving beside this one.
  incoming=${UNPACKED%/*}/.incoming.$ARTIFACT_VERSION+$$
  rm -rf "${incoming%+*}"+*
  mkdir -p "$incoming/files"
  trap 'rm -rf "$incoming"' EXIT
  cd "$incoming" || exit
}

unpack() { cd files || exit; zstd -dc --no-check | tar -xiBf - --blocking-factor 256 "$@"; }

## The workstation packed this archive itself, so it is unpacked while it arrives.
receive_stream() {
  mkfifo stream
  sha256sum <stream >digest &
  [ -e "$SERVING" ] && copy=archive || copy=
  tee stream ${copy:+"$copy"} | unpack
  wait
  [ "$(cat digest)" = "$ARCHIVE_SHA256  -" ] || fail "it arrived with the wrong digest"
}

## Downloads the file `archive` from the relay at $1. $2 is its size.
fetch_archive() {
  curl -q -fsS --noproxy '*' --connect-timeout 2 -Y 1024 -y 15 "http://$1/$ARCHIVE_SHA256" 2>errors |
    dd bs=1M count="$2" iflag=fullblock,count_bytes status=none >archive
  [ "$(sha256sum <archive)" = "$ARCHIVE_SHA256  -" ] || fail "$(grep . errors || echo "it had the wrong digest")"
}

## Someone else may have packed a bundle, so only the names in the arguments are extracted, and only as plain files.
unpack_archive() {
  unpack --no-same-owner --no-same-permissions "$@" <archive
  for name; do
    if [ ! -f "$name" ] || [ -L "$name" ]; then fail "$name is not a plain file"; fi
  done
}

finish_upload() {
  cd "$incoming" || exit
  if [ "$MAY_RELAY" = True ]; then
    if [ -e "$SERVING" ]; then ln -f archive "$SERVED/$ARCHIVE_SHA256" 2>/dev/null || true; else rm -rf "$SERVED"; fi
  fi
  cd files || exit
  stat -c '%n %s %Y %a' -- * >.unpacked
  sync ./* .unpacked .
  cd /
  ## Only the rename is under the lock check, so that an upload that hangs keeps no later run waiting.
  eval "$CHECK_LOCK"
  rm -rf "$UNPACKED"; mv -T "$incoming/files" "$UNPACKED"; sync "${UNPACKED%/*}"
}
