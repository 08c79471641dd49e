# The front end of the same cluster: two borders, dual-homed storage, and Kubernetes on its 128 hosts.
name: front
speed: 400G
mtu: 9100
bfd: true
metrics: true
spines: {name: "fe-spine{index}", count: 4, down: Ethernet0-248/8, management: 192.168.2.101}
leaves: {name: "fe-leaf{index:02}", count: 8, down: Ethernet0-126/2, up: Ethernet192-248/8, links: 2, breakout: {down: 4}, management: 192.168.2.1}
hosts:                            # leaves 1 and 2 have none
  - {kind: storage, name: "stor{number:02}", leaves: 3-4, count: 16, dual_homed: true, speed: 100G, up: ens1f0-1}
  - kind: kubernetes
    name: "gpu{number:03}"
    leaves: 5-8
    count: 64
    dual_homed: true
    dial_in: true
    ranges: [203.0.113.0/24, 10.244.0.0/16]     # VIPs and pods
    speed: 100G
    up: ens1f0-1
    management: 192.168.16.1
external:
  wan:
    asn: 64999
    accept: [0.0.0.0/0]
    announce: [203.0.113.0/24]
    max_prefixes: 100
    links:
      - {at: "fe-leaf01:Ethernet0", ip: 192.0.2.1/31}
      - {at: "fe-leaf02:Ethernet0", ip: 192.0.2.3/31}
