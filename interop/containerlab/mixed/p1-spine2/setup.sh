#!/bin/sh
# Sets up the sysctls, addresses and ports of p1-spine2. Made by fabric-gen.
# Running it again disturbs nothing, and takes in the ports that have appeared since.
# With ports as its arguments, it leaves all other ports alone.
set -eu
only=" $* "
missing=

try_to_tune() {
  { echo "$2" > "/proc/sys/$1"; } 2> /dev/null
}

tune() {
  try_to_tune "$1" "$2" || echo "p1-spine2: cannot set $1" >&2
}

present() {
  case $only in "  " | *" $1 "*) ;; *) return 1 ;; esac
  [ -d "/proc/sys/net/ipv4/conf/$1" ] || { missing="$missing $1"; return 1; }
}

# address PORT ADDRESS...
address() {
  device=$1
  shift
  for address; do
    case $address in
      *:*) ip address replace "$address" dev "$device" nodad ;;
      *) ip address replace "$address" broadcast + dev "$device" ;;
    esac
  done
}

# routed PORT [ADDRESS...]
routed() {
  present "$1" || return 0
  tune "net/ipv4/conf/$1/rp_filter" 0
  tune "net/ipv4/conf/$1/forwarding" 1
  tune "net/ipv4/conf/$1/ignore_routes_with_linkdown" 1
  tune "net/ipv6/conf/$1/disable_ipv6" 0
  tune "net/ipv6/conf/$1/accept_dad" 0
  ip link set dev "$1" up
  address "$@"
}

# BIRD has to know its neighbors' link-local addresses, and those follow from the MAC address.
routed_with_mac() {
  present "$1" || return 0
  case $(ip link show dev "$1") in
    *"$2"*) ;;
    *) ip link set dev "$1" down && ip link set dev "$1" address "$2" ;;
  esac
  routed "$1"
}

while read -r key _ value; do
  case $key in net.* | -net.*) path=$(echo "${key#-}" | tr . /) ;; *) continue ;; esac
  # Before Linux 6.11, the containers on one machine share a seed. Leaving the protocol out of the
  # hash still makes a spine choose independently of the tiers above and below it.
  case $key=$value in
    *_hash_fields=0x37) [ -e /proc/sys/net/ipv4/fib_multipath_hash_seed ] || value=0x33 ;;
  esac
  case $key in
    *_hash_policy) try_to_tune "$path" "$value" || tune "$path" 1 ;;
    *_hash_fields | *_hash_seed) [ ! -e "/proc/sys/$path" ] || tune "$path" "$value" ;;
    -*) try_to_tune "$path" "$value" || true ;;
    *) tune "$path" "$value" ;;
  esac
done << 'END'
net.ipv4.ip_forward = 1
net.ipv6.conf.all.forwarding = 1
# ECMP hashes on addresses, protocol and ports. Policy 3 (Linux 5.14) computes that hash afresh.
# Policy 1 reuses one that the packet already has, so each tier can repeat the choice of the last.
net.ipv4.fib_multipath_hash_fields = 0x37
net.ipv6.fib_multipath_hash_fields = 0x37
net.ipv4.fib_multipath_hash_policy = 3
net.ipv6.fib_multipath_hash_policy = 3
# Tiers that share a seed polarise, so each node has its own (Linux 6.11, for both families).
net.ipv4.fib_multipath_hash_seed = 18178165
# Changing a nexthop group does not make the kernel announce each of its routes again.
net.ipv4.nexthop_compat_mode = 0
# A route over a port with no carrier is passed over. A rack's is not, or its packets would go back
# into the fabric by a shorter route. In IPv4, `all` would override the rack's own value.
net.ipv4.conf.all.ignore_routes_with_linkdown = 0
net.ipv4.conf.default.ignore_routes_with_linkdown = 1
net.ipv6.conf.all.ignore_routes_with_linkdown = 1
# A packet may come back by another path than it went. Linux takes the higher of `all` and a
# port's own value, so each port is set as well.
net.ipv4.conf.all.rp_filter = 0
net.ipv4.conf.default.rp_filter = 0
net.ipv6.conf.all.accept_dad = 0
net.ipv6.conf.all.keep_addr_on_down = 1
END

ip link set dev lo up
address lo 10.0.0.5/32 fd00::5/128

# What this node announces and cannot deliver, such as a rack that is down, is dropped here. It
# would otherwise loop by a default route or a summary. Any other route to the prefix wins.
ip -4 route flush type blackhole metric 4278194176
ip -6 route flush type blackhole metric 4278194176

routed down1
routed_with_mac up1 02:5c:fa:1b:e2:ac

[ -z "$missing" ] || echo "p1-spine2: these ports do not exist yet:$missing" >&2
