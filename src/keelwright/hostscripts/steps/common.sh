## Functions for every script in this folder. `step_script` in execute/scripts.py sets the variables that they share.
fail() { printf '%s\n' "$*" >&2; exit 1; }

## Comes before anything destructive. $1 is the host's UID, or empty if the host must belong to no cluster.
require_identity() {
  if [ -n "$1" ]; then grep -qsF "\"$1\"" "$IDENTITY"; else [ ! -e "$IDENTITY" ]; fi ||
    fail "it is not the machine that was planned for"
}

## Comes before $1 bytes are written to the disk that holds etcd's log.
require_room() {
  needed=$(($1 + SPARE_BYTES))
  [ $(($(stat -f -c '%a * %S' "$STATE"))) -ge "$needed" ] ||
    fail "less than $((needed / 1048576)) MiB are free in $STATE"
}

## On a full disk, sh itself would only say "I/O error".
prepare_state_disk() {
  install -d -m 700 "$STATE"
  [ $(($(stat -f -c '%f * %S' "$STATE"))) -ge 1048576 ] || fail "its state disk is full: free some room in $STATE"
}

new_place_aside() { mkdir -p "$SET_ASIDE"; mktemp -d "$SET_ASIDE/$(date -u +%Y%m%dT%H%M%SZ)-XXX"; }

## Moves $1 into the folder $2. A mount point stays, and is emptied.
move_away() {
  ## If `$(new_place_aside)` fails as an argument, the argument is empty and the script continues.
  [ -n "$2" ] || fail "there is no folder to move $1 to"
  if mountpoint -q "$1"; then
    mkdir -p "$2/${1##*/}"
    find "$1" -mindepth 1 -maxdepth 1 ! -name lost+found -exec mv -t "$2/${1##*/}" {} +
  else
    mkdir -p "$2"
    mv "$1" "$2/"
  fi
}

## A graceful stop would only prolong an outage that has begun.
kill_component() {
  systemctl --no-block stop "$1" 2>/dev/null || true
  systemctl kill --signal=KILL "$1" 2>/dev/null || true
  systemctl stop "$1" 2>/dev/null || true
  ## If the component is a pod, the signal may have hit the lifecycle script that was stopping it.
  [ ! -e "$POD_NOTES/$1" ] || sh "$LIFECYCLE" end "$1"
}
