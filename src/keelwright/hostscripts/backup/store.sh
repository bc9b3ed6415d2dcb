## Takes a backup, stores it, reads it back and prunes older ones.
# shellcheck disable=SC2154 # The placeholders set them. A test checks the assembled script.
@TAKE_FUNCTIONS@
@NOTE_FUNCTIONS@
@SETTINGS@
@DESTINATION_FUNCTIONS@

# The draft is the backup until it has been read back.
name='' draft='' is_written=''
on_failure() {
  cause=${cause:-it ended with status $status}
  if [ -n "$draft" ] && ! delete "$draft" 2>/dev/null && [ -n "$is_written" ]; then
    cause="$cause; $draft could not be deleted, so do not rely on it"
    printf '%s\n' "$cause" >&2
  fi
  note_failure "$cause"
}
# The names in $said that are this cluster's and end in $1, the oldest first.
ours() { printf '%s\n' "$said" | grep -xE "$series-@STAMP@\.tar\.zst(\.age)?$1" | sort; }
before() { awk -v limit="$series-$1" '$0 < limit'; }
stamp_at() { TZ=UTC0 date -u -d "$1" +%Y%m%dT%H%M%S; }
remember() {
  at=${1#"$series"-}
  note_good "$(time_of "${at%.tar.zst*}")" "${destination_json%\"}/$1\""
}

upload() {
  mkfifo copy
  digest <copy >written &
  stage pack | stage seal | stage tee copy | put "$draft" || return
  wait
  [ -e pack.done ] && [ -e seal.done ] && [ -e tee.done ] && send "$draft"
}
# shellcheck disable=SC2238 # `read` is a file in the working folder.
read_back() { stage get "$draft" | digest >read && [ -e get.done ]; }

store() {
  name=$series-$stamp$suffix
  draft=$name$draft_suffix
  must "write to $destination" upload
  is_written=1
  must "read $name back" read_back
  [ -s read ] && [ "$(cat read)" = "$(cat written)" ] || fail "$name was not read back as it was written"
  must "rename $name" finalize "$name"
  draft=
  must "write @LAST_BACKUP@" remember "$name"
}

# Only what is older than the new one, so that two runs at once cannot delete each other's.
# shellcheck disable=SC2086 # A timestamp is one word.
prune() {
  must "list $destination" list
  surplus=$(ours "" | before $stamp | head -n -$((keep - 1)))
  for old in $surplus $(ours '\.partial' | before "$(stamp_at '1 day ago')"); do
    # One that is held must not keep the others.
    is_way_back "$old" || said=$(delete "$old" 2>&1) || refused=${refused:-"could not delete $old: $(last_words)"}
  done
  [ -z "${refused:-}" ] || fail "$refused"
  [ -n "$is_bounded" ] || return 0
  must "list $destination" list
  # The one before the new one stays in any case.
  for old in $(ours "" | before $stamp | head -n -1); do
    takes_too_much || break
    is_way_back "$old" || must "delete $old" delete "$old"
  done
}
# The backup that the last upgrade or migration took.
is_way_back() { grep -q "\"backup\":\"[^\"]*/$1\"" record; }
## Backups that the cluster file did not ask for leave 2 GiB free, and take at most 10% of the disk.
# shellcheck disable=SC2017 # The rounding is under 100 bytes.
takes_too_much() {
  [ $(($(stat -f -c '%a * %S' "$folder"))) -lt 2147483648 ] ||
    [ $(($(du -sk "$folder/." | cut -f 1) * 1024)) -gt $(($(stat -f -c '%b * %S' "$folder") / 100 * 10)) ]
}

# Ends the script if another master stores this period's backup in time. Each rank waits longer.
# shellcheck disable=SC2034,SC2086 # `is_healthy` reads $endpoint. A rank and a timestamp are one word.
yield_to_others() {
  [ $rank -gt 0 ] || return 0
  size=0 period=$(stamp_at "@$(($(date +%s) - 10))")
  for endpoint; do if is_healthy; then break; fi; done
  # The whole turn, since a backup is listed before it has been read back, and is deleted if that fails.
  sleep $((rank * (turn_seconds + size / 5000000)))
  must "list $destination" list
  # A name from the future must not stand in for every backup until then.
  newest=$(ours "" | before "$(stamp_at '1 minute')" | tail -n 1)
  [ -n "$newest" ] && [ -z "$(echo "$newest" | before $period)" ] || return 0
  must "write @LAST_BACKUP@" remember "$newest"
  printf '%s\n' "$destination/$newest"
  exit 0
}

seal() { @SEAL@; }
prepare
yield_to_others "$@"
gather "$@"
store
if [ -n "$prunes" ] && ! unpruned=$(prune 2>&1); then
  [ -n "$is_for_change" ] || fail "$unpruned"
  # The change has its backup and goes on. `status` reports the rest.
  note_failure "$unpruned" || :
fi
