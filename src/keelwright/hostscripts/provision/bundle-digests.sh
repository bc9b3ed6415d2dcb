# shellcheck shell=sh
# Follows bundle.sh. Prints the SHA-256 of a whole bundle, that of all behind its index, and then the index.
renice -n 15 -p $$ >/dev/null 2>&1 || true
work=$(mktemp -d /run/keelwright-bundle.XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
mkfifo whole
sha256sum <whole >whole.sum &
feed | tee whole | {
  copy 512 >index
  # A tar header has the entry's size at byte 124, in octal.
  size=$((0$(dd if=index bs=1 skip=124 count=11 status=none | tr -cd 0-7)))
  [ "$size" -gt "$LARGEST_INDEX" ] || copy $(((size + 511) / 512 * 512)) | cat >>index
  sha256sum >body.sum
}
wait
cut -c -64 whole.sum body.sum
base64 index
