# Three tiers, with each of the three daemons in more than one.
name: mixed
pods: 2
leaves: 1
spines: 2
superspines: {per_group: 1}
nodes:
  p1-spine2: {daemon: frr}
  p2-spine1: {daemon: bird}
  p2-leaf1: {daemon: frr}
  g2-superspine1: {daemon: bird}
