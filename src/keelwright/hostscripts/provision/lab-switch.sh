# Runs in the lab switch's own network namespace. With these off, the bridge is a plain switch and the hosts' default
# route ends in it. Without the reverse path filter, an isolated guest's answers are accepted on its own port.
echo 0 >/proc/sys/net/ipv4/ip_forward
for links in all default; do echo 0 >"/proc/sys/net/ipv4/conf/$links/rp_filter"; done
[ ! -d /proc/sys/net/ipv6 ] || echo 0 >/proc/sys/net/ipv6/conf/all/forwarding
for family in ip ip6 arp; do
  setting=/proc/sys/net/bridge/bridge-nf-call-${family}tables
  [ ! -e "$setting" ] || echo 0 >"$setting"
done
