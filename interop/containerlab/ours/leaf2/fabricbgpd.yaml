# leaf2 of the fabric ours. Made by fabric-gen: edit the intent, not this file.
name: "leaf2"
asn: 4200000003
router_id: 10.0.0.3
networks: ["10.0.0.3/32", "fd00::3/128", "10.64.1.0/24", "fd00:64:0:1::/64"]
kernel: {preferred_source: ["10.0.0.3", "fd00::3"]}

neighbors:
  - {interface: 'up1', role: uplink, expect_host: "spine1"}
  - {interface: 'up2', role: uplink, expect_host: "spine2"}
