# spine1 of the fabric frr. Made by fabric-gen: edit the intent, not this file.
name: "spine1"
asn: 4200000002
router_id: 10.0.0.2
networks: ["10.0.0.2/32", "fd00::2/128"]
kernel: {preferred_source: ["10.0.0.2", "fd00::2"]}

neighbors:
  - {interface: 'down1', role: downlink, expect_host: "leaf1"}
  - {interface: 'down2', role: downlink, expect_host: "leaf2"}
