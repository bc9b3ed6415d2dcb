## Functions over what `reconcile` remembers. See hoststate/repair_notes.py. A mark is a file that is replaced whole.
read -r now _ </proc/uptime
write() { mkdir -p "${1%/*}" && printf '%s\n' "$2" >"${1%/*}/.$$" && mv -T "${1%/*}/.$$" "$1"; }
## A run that waits for the lock touches the file every few seconds.
is_wanted() { [ -e "$RUN/wanted" ] && [ $(($(date +%s) - $(stat -c %Y "$RUN/wanted" || echo 0))) -lt 10 ]; }
show() {
  echo "now $now"
  if [ -e "$RUN/lock" ] && ! flock -n -s 8 8<"$RUN/lock"; then
    echo "holder $(head -n 1 "$RUN/holder" 2>/dev/null || true)"
  elif is_wanted; then
    echo "holder a run that waits for it"
  fi
  for path in "$MARKS"/*; do
    if line=$(cat "$path" 2>/dev/null); then echo "mark ${path##*/} $line"; fi
  done
}
## Takes a name, a count and an episode.
put() {
  first=$(awk -v episode="$3" '$4 "" == episode "" { print $2 }' "$MARKS/$1" 2>/dev/null || true)
  write "$MARKS/$1" "$2 ${first:-$now} $now $3"
}
drop() { rm -f "$MARKS/$1"; }
publish() { write "$METRICS" "$1"; }
