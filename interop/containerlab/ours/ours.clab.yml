# Made by fabric-gen. Run it with: containerlab deploy --topo ours.clab.yml
# The default images are those of `make images` in a checkout of fabricbgpd.
name: "ours"
topology:
  nodes:
    "leaf1":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      # A management port would bring a default route, and a restart would lose the links.
      network-mode: none
      restart-policy: "no"
      binds: ["./leaf1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "leaf2":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      network-mode: none
      restart-policy: "no"
      binds: ["./leaf2:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "spine1":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      network-mode: none
      restart-policy: "no"
      binds: ["./spine1:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
    "spine2":
      kind: linux
      image: ${FABRICBGPD_IMAGE:=fabricbgpd:latest}
      network-mode: none
      restart-policy: "no"
      binds: ["./spine2:/etc/fabric", "./start.sh:/start.sh:ro"]
      entrypoint: /bin/sh
      cmd: /start.sh
      exec: [sh /etc/fabric/setup.sh]
  links:
    - endpoints: ["leaf1:up1", "spine1:down1"]
    - endpoints: ["leaf1:up2", "spine2:down1"]
    - endpoints: ["leaf2:up1", "spine1:down2"]
    - endpoints: ["leaf2:up2", "spine2:down2"]
