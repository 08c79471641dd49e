# g1-superspine1 of the fabric mixed. Made by fabric-gen: edit the intent, not this file.
name: "g1-superspine1"
asn: 4200000003
router_id: 10.0.0.3
networks: ["10.0.0.3/32", "fd00::3/128"]
kernel: {preferred_source: ["10.0.0.3", "fd00::3"]}

neighbors:
  - {interface: 'down1', role: downlink, expect_host: "p1-spine1"}
  - {interface: 'down2', address: "fe80::10:41ff:fe0b:3d66", role: downlink, expect_host: "p2-spine1"}
