# Every switch runs fabricbgpd.
name: ours
spines: 2
leaves: 2
