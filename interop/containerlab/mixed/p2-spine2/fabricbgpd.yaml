# p2-spine2 of the fabric mixed. Made by fabric-gen: edit the intent, not this file.
name: "p2-spine2"
asn: 4200000197
router_id: 10.0.0.197
networks: ["10.0.0.197/32", "fd00::c5/128"]
kernel: {preferred_source: ["10.0.0.197", "fd00::c5"]}

neighbors:
  - {interface: 'down1', role: downlink, expect_host: "p2-leaf1"}
  - {interface: 'up1', address: "fe80::ab:2dff:fe85:4bcc", role: uplink, expect_host: "g2-superspine1"}
