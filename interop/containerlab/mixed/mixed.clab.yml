# Made by fabric-gen. Run it with: containerlab deploy --topo mixed.clab.yml
# The default images are those of `make images` in a checkout of fabricbgpd.
name: "mixed"
topology:
  nodes:
    "p1-leaf1":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      # A management port would bring a default route, and a restart would lose the links.
      network-mode: none
      restart-policy: "no"
      binds: ["./p1-leaf1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "p2-leaf1":
      kind: linux
      image: ${FRR_IMAGE:=fabricbgpd-peer:frr10}
      network-mode: none
      restart-policy: "no"
      binds: ["./p2-leaf1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "p1-spine1":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      network-mode: none
      restart-policy: "no"
      binds: ["./p1-spine1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "p1-spine2":
      kind: linux
      image: ${FRR_IMAGE:=fabricbgpd-peer:frr10}
      network-mode: none
      restart-policy: "no"
      binds: ["./p1-spine2:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "p2-spine1":
      kind: linux
      image: ${BIRD_IMAGE:=fabricbgpd-peer:bird3}
      network-mode: none
      restart-policy: "no"
      binds: ["./p2-spine1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "p2-spine2":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      network-mode: none
      restart-policy: "no"
      binds: ["./p2-spine2:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "g1-superspine1":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      network-mode: none
      restart-policy: "no"
      binds: ["./g1-superspine1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "g2-superspine1":
      kind: linux
      image: ${BIRD_IMAGE:=fabricbgpd-peer:bird3}
      network-mode: none
      restart-policy: "no"
      binds: ["./g2-superspine1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
  links:
    - endpoints: ["p1-leaf1:up1", "p1-spine1:down1"]
    - endpoints: ["p1-leaf1:up2", "p1-spine2:down1"]
    - endpoints: ["p2-leaf1:up1", "p2-spine1:down1"]
    - endpoints: ["p2-leaf1:up2", "p2-spine2:down1"]
    - endpoints: ["p1-spine1:up1", "g1-superspine1:down1"]
    - endpoints: ["p1-spine2:up1", "g2-superspine1:down1"]
    - endpoints: ["p2-spine1:up1", "g1-superspine1:down2"]
    - endpoints: ["p2-spine2:up1", "g2-superspine1:down2"]
