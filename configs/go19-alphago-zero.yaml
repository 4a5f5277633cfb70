# AlphaGo Zero at the scale of its paper, for a cluster (never run at this size)
preset: go5-alphago-zero
env: {size: 19, komi: 7.5}
network: {channels: 256, blocks: 19}
search: {simulations: 1600, dirichlet_alpha: 0.03, temperature_moves: 30}
selfplay: {games: 3000, moves: 64, gate_games: 400, gate_steps: 1000}
replay: {capacity: 125000000, warmup: 1000000, window: 1}
train: {steps: 700000, batch_size: 2048, replay_ratio: 1, learning_rate: 3.0e-4}
trainer: {split: true}
eval: {simulations: 1600}
checkpoint: {seconds: 3600}
