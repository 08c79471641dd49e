name: released
speed: 100G
spines: 2
leaves: 2
hosts: 1
