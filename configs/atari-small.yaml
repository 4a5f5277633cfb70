# Atari in 100,000 steps on a CPU: `atari`, with more updates for each step
preset: atari
selfplay: {games: 8, moves: 16}
replay: {capacity: 110000, warmup: 2000, shift: 1, td_lambda: 0.8}
train: {steps: 22000, env_steps: 100000, replay_ratio: 48, weight_decay: 0.2}
