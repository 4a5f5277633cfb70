# Slippery FrozenLake, or another task or game in which chance decides much: Stochastic MuZero
env: {id: FrozenLake-v1}
network: {codes: 16, bins: null, support: null}
search: {simulations: 6}
selfplay: {games: 64, moves: 8, excursions: 0.02, longest_excursion: 4}
replay: {warmup: 10000, td_lambda: 0.85, doubt_below: 0.5}
reanalyse: {ratio: 0.5, batch_size: 512, run_length: 16, bootstrap: prior}
train: {unroll: 2, replay_ratio: 2, average_decay: 0.95, consistency_weight: 0.3}
eval: {simulations: 16}
