name: released
speed: 100G
pods: 2
leaves: {count: 2, down: swp1-4, up: swp5-8, links: 2}
spines: {count: 2, down: swp1-8, up: swp9-10}
superspines: {per_group: 1, down: swp1-4}
hosts: 1
addressing: numbered
summaries: true
bfd: {interval: 50ms, multiplier: 3}
pools: {asn: 4200000000, loopback: 10.0.0.0/20, rack: 10.64.0.0/14}
nodes:
  p2-leaf1: {daemon: frr, asn: 65103}
  p2-leaf2: {daemon: bird}
  p2-spine1: {state: drained}
external:
  wan:
    asn: 64999
    accept: [0.0.0.0/0]
    announce: [10.64.0.0/14]
    links: [{at: "p1-leaf1:swp25", ip: 192.0.2.1/31}]
templates: templates
