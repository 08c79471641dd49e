name: leaf1
asn: 64086.59905
router_id: 10.0.0.1
networks: [10.0.0.1/32, 10.64.0.0/24, "fd00:64::/64"]
max_paths: 64
offer_rules: true
detours: false
settle_time: 50ms
drained: false
graceful_restart: {restart_time: 90s, stale_time: 2m, selection_deferral: 20s}
keep_unknown_attributes: false
kernel: {table: 254, metric: 30, protocol: 187, preferred_source: [10.0.0.1], max_groups: 4096}
weighted_ecmp: true
resilient_hashing: false
capacity_floor: {next_hops: 2, percent: 50}
adaptive_weights: {interval: 25ms}
pins:
  - {from: [10.64.0.2/31], via: {swp49: [10.64.1.2/32]}}
announce:
  connected: {interfaces: "lo,swp1-24"}
  kernel: {table: 100, policy: pods}
  hosts: {interfaces: swp1-24}
aggregates: [{prefix: 10.64.0.0/16, summary_only: true}]
metrics: {listen: "127.0.0.1:9179"}
log: {format: json, level: warn}
prefix_lists:
  ours: [10.64.0.0/14 le 24, "fd00:64::/32 ge 48 le 64"]
policies:
  pods: [{match: {prefix: 10.244.0.0/16 le 32}, action: accept}]
  wan-in:
    - {match: {prefix_list: ours, origin_asn: 65001}, action: reject}
    - {match: {community: "65000:*", as_path: "* 64512-65534 ?"}, set: {remove_communities: all}, action: next}
    - {match: {extended_community: "rt:65000:100", large_community: "4200000001:*:2"}, action: reject}
    - {set: {local_pref: 200, med: 5, add_communities: [no-export], prepend: 2, remove_private_asns: true}, action: accept}
families: [ipv4, ipv6]
timers: {keepalive: 1s, hold: 3s, connect_retry: 1s, send_hold: 30s}
bfd: {interval: 50ms, multiplier: 4}
groups:
  servers: {role: downlink, bfd: false, max_prefixes: 100, default_originate: true, transit: false}
neighbors:
  - {interface: swp49-52, role: uplink, bandwidth: 400G, expect_host: spine1, ttl_security: true}
  - {interface: swp53, address: "fe80::1", role: lateral, drained: true, allowas_in: 1, check_peer_asn_in_path: false}
  - {prefix: 10.64.0.0/24, group: servers, max_neighbors: 200}
  - address: 192.0.2.0
    role: external
    remote_asn: 64999
    description: the WAN
    local_address: 192.0.2.1
    passive: true
    families: ipv4
    import: wan-in
    export: reject-all
    md5_key_file: md5.key
