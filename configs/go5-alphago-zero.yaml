# AlphaGo Zero on 5x5: stones alone, PUCT, symmetries, kept subtrees, resignation and a gate
algorithm: alphazero
env: {size: 5, komi: 0.5, features: history}
network: {blocks: 2, ownership: false}
search: {policy: puct, simulations: 48, dirichlet_alpha: 0.4, temperature_moves: 4, reuse: true, optimistic: true}
selfplay: {symmetries: true, resign: 0.05, played_out: 0.1, gate: 0.55, gate_games: 48, gate_steps: 256}
replay: {td_lambda: 1}
train: {minutes: 4, replay_ratio: 2}
eval: {simulations: 100}
