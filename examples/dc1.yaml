# Three tiers: 96 switches, with two borders to a WAN router.
name: dc1
pods: 4
leaves: {count: 16, down: swp1-24, up: swp29-32}
spines: {count: 4, down: swp1-24, up: swp25-32}
superspines: {per_group: 4, down: swp1-32}
asn_plan: unique
pools: {asn: 4200000000, loopback: 10.0.0.0/20, rack: 10.64.0.0/14}
nodes:
  p1-leaf3: {daemon: frr, asn: 65103}
  p2-spine1: {state: drained}
external:
  wan:
    asn: 64999
    accept: [0.0.0.0/0]
    announce: [10.64.0.0/14]
    links:
      - {at: "p1-leaf1:swp25", ip: 192.0.2.1/31}
      - {at: "p2-leaf1:swp25"}
