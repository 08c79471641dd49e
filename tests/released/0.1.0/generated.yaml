# p1-leaf1 of the fabric released. Made by fabric-gen: edit the intent, not this file.
name: "p1-leaf1"
asn: 4200000001
router_id: 10.0.0.1
networks: ["10.0.0.1/32", "fd00::1/128", "10.64.0.0/24", "fd00:64::/64"]
kernel: {preferred_source: ["10.0.0.1", "fd00::1"]}
aggregates:
  - {prefix: "10.64.0.0/14"}

policies:
  to-fabric:
    - {match: {prefix: ["10.64.0.0/14"]}, action: reject}
    - {action: accept}
  import-wan:
    - {match: {prefix: ["0.0.0.0/0"]}, action: accept}
  export-wan:
    - {match: {prefix: ["10.64.0.0/14"]}, action: accept}

groups:
  uplinks-ipv4-bfd:
    families: [ipv4]
    bfd: {interval: 50ms, multiplier: 3}
    export: to-fabric
  uplinks-ipv6-bfd:
    families: [ipv6]
    bfd: {interval: 50ms, multiplier: 3}
    export: to-fabric
  externals-ipv4-to-wan:
    families: [ipv4]
    import: import-wan
    export: export-wan

neighbors:
  - {address: "100.64.0.0", local_address: "100.64.0.1", remote_asn: 4200000002, role: uplink, group: uplinks-ipv4-bfd, expect_host: "p1-spine1"}
  - {address: "fd00:ff::", local_address: "fd00:ff::1", remote_asn: 4200000002, role: uplink, group: uplinks-ipv6-bfd, expect_host: "p1-spine1"}
  - {address: "100.64.0.2", local_address: "100.64.0.3", remote_asn: 4200000002, role: uplink, group: uplinks-ipv4-bfd, expect_host: "p1-spine1"}
  - {address: "fd00:ff::2", local_address: "fd00:ff::3", remote_asn: 4200000002, role: uplink, group: uplinks-ipv6-bfd, expect_host: "p1-spine1"}
  - {address: "100.64.0.4", local_address: "100.64.0.5", remote_asn: 4200000005, role: uplink, group: uplinks-ipv4-bfd, expect_host: "p1-spine2"}
  - {address: "fd00:ff::4", local_address: "fd00:ff::5", remote_asn: 4200000005, role: uplink, group: uplinks-ipv6-bfd, expect_host: "p1-spine2"}
  - {address: "100.64.0.6", local_address: "100.64.0.7", remote_asn: 4200000005, role: uplink, group: uplinks-ipv4-bfd, expect_host: "p1-spine2"}
  - {address: "fd00:ff::6", local_address: "fd00:ff::7", remote_asn: 4200000005, role: uplink, group: uplinks-ipv6-bfd, expect_host: "p1-spine2"}
  - {address: "192.0.2.0", local_address: "192.0.2.1", remote_asn: 64999, role: external, group: externals-ipv4-to-wan, description: "wan"}
