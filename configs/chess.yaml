# Chess: a first half hour on a laptop (needs the openspiel extra)
algorithm: alphazero
env: {id: OpenSpiel/chess, max_steps: 300}
network: {latent: grid, grid: 64, width: 64}
search: {candidates: 16, c_scale: 0.1, min_scale: 0.25}
selfplay: {games: 64, moves: 16, opening: 0}
replay: {capacity: 60000, warmup: 8000, td_lambda: 0.97}
train: {minutes: 30, replay_ratio: 2}
eval: {games: 8, simulations: 32}
