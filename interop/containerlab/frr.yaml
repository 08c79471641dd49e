# A spine and a leaf run FRR.
name: frr
spines: 2
leaves: 2
nodes:
  "*2": {daemon: frr}
