# Keeps @FOLDER@ in step with the host's resolver. With the argument `once` it does not stay.
umask 022
chosen=@CHOSEN@
## Prints the first three usable servers of the first file that has any, since the C library uses no more.
## A pod cannot reach the host's loopback or link-local addresses, and the cluster's DNS address would be a loop.
upstreams_in() {
  for path; do shift; [ ! -f "$path" ] || set -- "$@" "$path"; done
  awk -v ipv6=@HAS_IPV6@ -v cluster=@CLUSTER_DNS@ '
function offer(address) {
  address = tolower(address)
  if (address !~ /^[0-9.]+$/ && !(ipv6 && address ~ /^[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*$/)) return
  if (address ~ /^(127\.|0\.|fe[89ab].:|[0:]*1?$)/ || address == cluster || !is_well_formed(address)) return
  if (count < 3 && !seen[address]++) found = found (count++ ? " " : "") address
}
function is_well_formed(address,  part, parts, gaps) {
  if (address !~ /:/) {
    for (part = parts = split(address, word, "."); part; part--)
      if (word[part] !~ /^(0|[1-9][0-9]*)$/ || word[part] + 0 > 255) return 0
    return parts == 4
  }
  if (address ~ /:::|^:[^:]|[^:]:$|[^:][^:][^:][^:][^:]/) return 0
  parts = split(address, word, ":"); gaps = gsub(/::/, "", address)
  return gaps ? gaps == 1 && parts <= 8 : parts == 8
}
function read(path,  line, field, is_root) {
  while ((getline line <path) > 0) {
    gsub(/["\r]/, "", line); sub(/[ \t;]#.*|;.*/, "", line); split(line, field, " ")
    if (field[1] == "nameserver") offer(field[2])
    else if (field[1] ~ /^server=/) { sub(/^server=/, "", field[1]); sub(/#53$/, "", field[1]); offer(field[1]) }
    else if (field[1] == "name:") is_root = field[2] == "."
    else if (field[1] == "forward-addr:" && is_root) { sub(/@53$/, "", field[2]); offer(field[2]) }
  }
  close(path)
}
BEGIN {
  for (i = 1; i < ARGC && !count; i++) read(ARGV[i])
  print found
}
' "$@"
}
behind_a_local_cache() {
  upstreams_in @RESOLVED@ /run/NetworkManager/no-stub-resolv.conf /run/dnsmasq/resolv.conf \
    /run/resolvconf/interface/* /etc/resolv.dnsmasq* /etc/dnsmasq.conf /etc/dnsmasq.d/* \
    /etc/unbound/unbound.conf /etc/unbound/unbound.conf.d/*.conf /etc/unbound/conf.d/*.conf
}
put() {
  [ "$(cat "$1" 2>/dev/null)" != "$2" ] || return 0
  mkdir -p @FOLDER@ && printf '%s\n' "$2" >"$1.new" && mv -f "$1.new" "$1"
}
follow() {
  source=/etc/resolv.conf
  if grep -qs '^nameserver 127\.0\.0\.5[34]' $source && [ -f @RESOLVED@ ]; then source=@RESOLVED@; fi
  source=${chosen:-$source}
  servers=$(upstreams_in "$source")
  if [ -z "$servers$chosen" ] && grep -qsE '^nameserver[[:space:]]+(127\.|::1|0\.0\.0\.0)' /etc/resolv.conf; then
    servers=$(behind_a_local_cache)
    # A cache that listens on every address can be asked by pods too.
    if [ -z "$servers" ] && grep -qsE '^ *[0-9]+: 0+:0035 ' /proc/net/udp; then servers=@ADDRESS@; fi
  fi
  # They vanish for a moment whenever the network is restarted, so the last known ones stay until a reboot.
  [ -n "$servers" ] || servers=$(sed -n 's/^forward \. //p' @FORWARD@ 2>/dev/null)
  if [ -n "$servers" ]; then
    put @FORWARD@ "forward . $servers"
  else
    put @FORWARD@ "import /etc/coredns/@SHARED@*"
  fi
  # Without a server the C library asks loopback, which serves a pod on the host's network.
  # shellcheck disable=SC2086 # The servers are split on purpose.
  put @RESOLV_CONF@ "$(
    printf 'nameserver %s\n' ${servers:-127.0.0.1}
    grep -sE '^(search|domain|options)[[:space:]]' "$source"
  )"
}
follow
[ "${1:-}" = once ] || while sleep 5; do follow; done
