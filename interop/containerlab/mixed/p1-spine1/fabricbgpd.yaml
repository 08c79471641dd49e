# p1-spine1 of the fabric mixed. Made by fabric-gen: edit the intent, not this file.
name: "p1-spine1"
asn: 4200000002
router_id: 10.0.0.2
networks: ["10.0.0.2/32", "fd00::2/128"]
kernel: {preferred_source: ["10.0.0.2", "fd00::2"]}

neighbors:
  - {interface: 'down1', role: downlink, expect_host: "p1-leaf1"}
  - {interface: 'up1', role: uplink, expect_host: "g1-superspine1"}
