# Any shape can be listed switch by switch. This is a 3 x 3 torus.
name: torus
switches: [a1, a2, a3, b1, b2, b3, c1, c2, c3]
cables:
  - {a: "a1:east", b: "a2:west"}
  - {a: "a1:south", b: "b1:north"}
  - {a: "a2:east", b: "a3:west"}
  - {a: "a2:south", b: "b2:north"}
  - {a: "a3:east", b: "a1:west"}
  - {a: "a3:south", b: "b3:north"}
  - {a: "b1:east", b: "b2:west"}
  - {a: "b1:south", b: "c1:north"}
  - {a: "b2:east", b: "b3:west"}
  - {a: "b2:south", b: "c2:north"}
  - {a: "b3:east", b: "b1:west"}
  - {a: "b3:south", b: "c3:north"}
  - {a: "c1:east", b: "c2:west"}
  - {a: "c1:south", b: "a1:north"}
  - {a: "c2:east", b: "c3:west"}
  - {a: "c2:south", b: "a2:north"}
  - {a: "c3:east", b: "c1:west"}
  - {a: "c3:south", b: "a3:north"}
