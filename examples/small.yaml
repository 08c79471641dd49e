name: small
spines: 2
leaves: 4
