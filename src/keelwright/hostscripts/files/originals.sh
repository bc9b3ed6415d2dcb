## Keeps a host's own file while an entry of `files` replaces it. The copy is hidden from programs that read the folder.
## Each function is safe to repeat after a kill. Between `draft` and `publish`, call `undo_unlisted` and then
## `keep_original`. Call `remove_file` in place of `rm -f`. Once the manifests are written, call `forget_intent` and
## `forget_original`.
original_of() { original=${1%/*}/.${1##*/}.keelwright-original; [ -f "$original" ] || [ -L "$original" ]; }
is_listed() { grep -qsxF "$1" "$CONFIG_ROOT"/*/manifest; }
digest_of_input() { sha256sum | cut -c -64; }
## A power cut can fall between a file and the manifest that lists it. Only the intent then says that it is ours.
intent_of() { intent=$CONFIG_ROOT/.intent-$(printf %s "$1" | digest_of_input); }
keep_original() {
  if is_listed "$1"; then return; fi
  if original_of "$1"; then rm "$original"; fi
  if [ -f "$1" ] || [ -L "$1" ]; then ln -P "$1" "$original"; sync "${1%/*}/"; fi
  beside "$1"; intent_of "$1"
  # shellcheck disable=SC2154 # `beside` sets $new.
  echo "$(digest_of_input <"$new") $1" >"$intent"; sync "$intent" "$CONFIG_ROOT"
}
forget_intent() { intent_of "$1"; rm -f "$intent"; }
undo_unlisted() {
  for intent in "$CONFIG_ROOT"/.intent-*; do
    [ -f "$intent" ] || continue
    if read -r digest unlisted <"$intent" && ! is_listed "$unlisted" && [ -d "${unlisted%/*}/" ]; then
      if [ ! -e "$unlisted" ] || [ "$(digest_of_input <"$unlisted")" = "$digest" ]; then
        remove_file "$unlisted"; sync "${unlisted%/*}/"
      fi
      rm "$intent"; sync "$CONFIG_ROOT"
      # shellcheck disable=SC3013 # Every sh on a supported host has -ef.
      if original_of "$unlisted" && [ "$original" -ef "$unlisted" ]; then rm "$original"; fi
    else
      rm -f "$intent"
    fi
  done
}
remove_file() { rm -f "$1"; if original_of "$1"; then ln -P "$original" "$1"; fi; }
forget_original() { if original_of "$1" && ! is_listed "$1"; then rm "$original"; fi; }
