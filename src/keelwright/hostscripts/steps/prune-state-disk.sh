## Deletes the arguments, and allocates the reserve file unless RESERVE_BYTES is 0.
for path; do
  rm -rf --one-file-system "$path"
  case $path in "$SET_ASIDE"/*) rmdir "${path%/*}" 2>/dev/null || true ;; esac
done
[ "$RESERVE_BYTES" = 0 ] || fallocate -l "$RESERVE_BYTES" "$RESERVE" || { rm -f "$RESERVE"; exit 1; }
