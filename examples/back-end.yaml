# The back end of 1,024 GPUs: 128 hosts of 8 NICs, on 24 switches of 64 x 800G, broken out in two.
name: back
speed: 400G
breakout: 2
mtu: 9100
bfd: true
detours: false                    # lossless RoCE
metrics: true
pods: 2
rails: 8
hosts:
  name: "gpu{number:03}"
  count: 64
  routed: true
  up: rdma0-7
  management: 192.168.16.1
leaves:
  name: "be-su{pod}-rail{rail}"
  down: Ethernet0-252/4
  up: Ethernet256-508/4
  links: 8
  management: 192.168.1.1
spines:
  name: "be-spine{index:02}"
  count: 8
  down: Ethernet0-508/4
  management: 192.168.1.101
capacity: {leaves: 8}
pools: {asn: 4200100000, loopback: 10.1.0.0/20, rack: 10.128.0.0/16, loopback6: "fd00:1::/64", rack6: "fd00:128::/48"}
