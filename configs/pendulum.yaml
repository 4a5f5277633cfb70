# Pendulum, or another small task with continuous or factored actions: minutes on a laptop
env: {id: Pendulum-v1, factored: true}
search: {simulations: 8}
selfplay: {games: 8, moves: 25, excursions: 0.05, longest_excursion: 16}
replay: {warmup: 2000, td_steps: 20, td_lambda: 0.9}
reanalyse: {ratio: 0.5, run_length: 32}
train: {replay_ratio: 24, learning_rate: 4.0e-3}
eval: {simulations: 8}
