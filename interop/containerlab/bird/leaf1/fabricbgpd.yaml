# leaf1 of the fabric bird. Made by fabric-gen: edit the intent, not this file.
name: "leaf1"
asn: 4200000001
router_id: 10.0.0.1
networks: ["10.0.0.1/32", "fd00::1/128", "10.64.0.0/24", "fd00:64::/64"]
kernel: {preferred_source: ["10.0.0.1", "fd00::1"]}

neighbors:
  - {interface: 'up1', role: uplink, expect_host: "spine1"}
  - {interface: 'up2', address: "fe80::b0:86ff:fe68:9d4f", role: uplink, expect_host: "spine2"}
