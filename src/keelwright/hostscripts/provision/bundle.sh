# shellcheck shell=sh
# Functions with which a host takes members of a bundle. CURL_CONFIG and EXTRA_CAS are empty if it fetches none itself.

# dd reads no byte more than it is asked for, which head does not promise.
copy() { if [ "$1" = rest ]; then cat; else dd bs=64k iflag=fullblock,count_bytes count="$1" status=none; fi; }
check() { [ "$(sha256sum <"$1")" = "$2  -" ] || { echo "$1 arrived with the wrong digest" >&2; exit 1; }; }

# The headers come through the same pipe as the body, so the status is known before a byte is passed on.
skip_headers() {
  while read -r _ status _; do
    status=${status%%[!0-9]*}
    while read -r line && [ ${#line} -gt 1 ]; do :; done
    case $status in 1?? | 3?? | 407) ;; *) return ;; esac
  done
}
# pieces OFFSET SIZE...: print the first piece from a range, or all of them from the whole file.
pieces() {
  skip_headers
  echo "${status:--}" >.status
  case $status in
    206) copy "$2"; cat >/dev/null ;;
    200)
      at=0
      while [ $# -gt 0 ]; do
        copy $(($1 - at)) >/dev/null
        copy "$2"
        [ "$2" = rest ] || at=$(($1 + $2))
        shift 2
      done ;;
  esac
}
# The URL and the proxy may hold a password, so they reach curl on its input.
fetch() {
  { printf '%s\n' "$CURL_CONFIG"; [ "$1" = all ] || echo "range = $1"; } |
    curl -q -K - 2>.error || echo "curl failed" >>.error
}
# Make one request for each line of input, print the pieces, and report each outcome on descriptor 5.
feed() {
  if [ -n "$EXTRA_CAS" ]; then
    cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt >.cas 2>/dev/null || true
    printf '\n%s\n' "$EXTRA_CAS" >>.cas
  fi
  while read -r range wanted; do
    # shellcheck disable=SC2086 # It is a list of numbers.
    got=$(fetch "$range" | pieces $wanted | { tee -a /dev/fd/3 || : >.broken; } | wc -c)
    [ ! -e .broken ] || exit 1
    echo "$got $(cat .status) $(head -n 1 .error)" >&5
  done 3>&1
}
exec 5>&1
