## A folder on the host as the destination of store.sh.
folder=@FOLDER@
draft_suffix=.partial

prepare() { must "make $folder" mkdir -p "$folder"; }
# shellcheck disable=SC2086,SC2154 # take.sh sets $size, a number.
check_room() {
  if [ "$(stat -L -c %d "$folder")" = "$(stat -c %d @WORK@)" ]; then
    require_room "$folder" $((2 * size))
  else
    require_room @STATE@ $size
    require_room "$folder" $size
  fi
}
list() { find "$folder/." -maxdepth 1 -type f -printf '%f\n'; }
put() { cat >"$folder/$1" && sync "$folder/$1"; }
send() { :; }
# dd empties the cache, so that it is the disk that answers.
get() { dd if="$folder/$1" iflag=nocache count=0 status=none || :; cat "$folder/$1"; }
finalize() { mv -T "$folder/$1$draft_suffix" "$folder/$1" && sync "$folder"; }
delete() { rm -f "$folder/$1"; }
