## Keeps a host's own file while an entry of `files` replaces it. The copy is hidden from programs that read the folder.
## Each function is safe to repeat after a kill. Call `keep_original` between `draft` and `publish`, `remove_file` in
## place of `rm -f`, and `forget_original` once the manifests are written.
original_of() { original=${1%/*}/.${1##*/}.keelwright-original; [ -f "$original" ] || [ -L "$original" ]; }
is_listed() { grep -qsxF "$1" "$CONFIG_ROOT"/*/manifest; }
keep_original() {
  if is_listed "$1"; then return; fi
  beside "$1"
  # shellcheck disable=SC2154 # `beside` sets $new.
  if original_of "$1" && [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$(sha256sum <"$new")" ]; then return; fi
  rm -f "$original"
  if [ -f "$1" ] || [ -L "$1" ]; then ln -P "$1" "$original"; fi
}
remove_file() { rm -f "$1"; if original_of "$1"; then ln -P "$original" "$1"; fi; }
forget_original() { if original_of "$1" && ! is_listed "$1"; then rm "$original"; fi; }
