# 5x5 Go: beats GNU Go after a few minutes on a laptop
env: {size: 5, komi: 0.5}
network: {blocks: 2}
selfplay: {opening: 2}
train: {minutes: 4}
eval: {simulations: 32}
