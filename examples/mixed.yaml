# Three daemons side by side, with BFD and dual-homed hosts that speak BGP.
name: mixed
speed: 100G
bfd: true
spines: 3
leaves: 4
hosts: {count: 1, dual_homed: true, speed: 25G}
nodes:
  "*2": {daemon: frr}
  "*3": {daemon: bird}
