# Five groups, whose spines are cabled to each other: 35 switches and 100 links. Counts are per group.
name: df
dragonfly: {groups: 5}
leaves: 3
spines: 4
