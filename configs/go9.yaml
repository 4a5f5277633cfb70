# 9x9 Go: an hour on a laptop
env: {size: 9, komi: 7.5, score_weight: 0.1, features: reading}
network: {blocks: 6}
search: {explore_scale: 0.5}
selfplay: {moves: 32, start_size: 5, grow_until: 0.14, opening: 3, settled_value: 0.8}
replay: {capacity: 300000, td_lambda: 0.95}
train: {minutes: 60, learning_rate: 4.0e-3, average_decay: 0.99}
eval: {simulations: 200}
