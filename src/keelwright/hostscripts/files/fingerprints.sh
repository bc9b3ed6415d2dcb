## Prints what `parse_fingerprints` reads, for those paths on its input that exist.

fingerprints() {
  # shellcheck disable=SC2046 # The paths are split on purpose, and have no spaces.
  set -- $(sort -u)
  [ $# = 0 ] || find "$@" -maxdepth 0 \
    -type l -printf 'link %p %l\n' -o -type f -printf 'mode %p %m\n' -exec sha256sum {} + 2>/dev/null || true
}
