# 64 GPU hosts at full bisection, with two cables from each leaf to each spine.
name: pod
speed: 400G
spines: 4
leaves: {count: 8, links: 2}
hosts: 8
