# A spine and a leaf run BIRD.
name: bird
spines: 2
leaves: 2
nodes:
  "*2": {daemon: bird}
