# Rails and planes: 2,048 GPUs on 128 switches.
name: gpu
planes: 2
pods: 4
rails: 8
detours: false
hosts: {count: 64}
leaves: {down: swp1-32s0-1, up: swp33-64s0-1, links: 2}
spines: {count: 32, down: swp1-64s0-1}
pools: {loopback: 10.0.0.0/20, rack: 10.128.0.0/16}
