# Four leaves and two spines that run SONiC. All but leaf1 still run its own FRR.
name: sonic
platform: sonic
daemon: frr
leaves: {count: 4, down: Ethernet0-92/4, up: Ethernet96-124/4}
spines: {count: 2, down: Ethernet0-124/4}
nodes:
  leaf1: {daemon: fabricbgpd}
