# yaml-language-server: $schema=/usr/share/fabricbgpd/config.schema.json
#
# A leaf with four unnumbered uplinks. Copy it to /etc/fabricbgpd/fabricbgpd.yaml and edit it.
# Every key is in /usr/share/doc/fabricbgpd/configuration.md.
asn: 4200000001
router_id: 10.0.0.1
networks: [10.0.0.1/32, 10.64.0.0/24, "fd00:64::/64"]
neighbors:
  - {interface: swp49-52, role: uplink}
