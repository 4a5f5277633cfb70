# 7x7 Go: 10 minutes on a laptop
env: {size: 7, komi: 8.5}
selfplay: {start_size: 5, grow_until: 0.15, opening: 2}
replay: {td_lambda: 0.95}
train: {minutes: 10}
eval: {simulations: 64}
