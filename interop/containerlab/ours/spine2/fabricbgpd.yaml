# spine2 of the fabric ours. Made by fabric-gen: edit the intent, not this file.
name: "spine2"
asn: 4200000004
router_id: 10.0.0.4
networks: ["10.0.0.4/32", "fd00::4/128"]
kernel: {preferred_source: ["10.0.0.4", "fd00::4"]}

neighbors:
  - {interface: 'down1', role: downlink, expect_host: "leaf1"}
  - {interface: 'down2', role: downlink, expect_host: "leaf2"}
