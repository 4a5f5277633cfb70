# HalfCheetah, or another robot that is to keep moving: half an hour on a laptop (needs the mujoco extra)
env: {id: HalfCheetah-v5, levels: 5}
network: {gated: true, width: 128, bins: 241, support: 60, knee: null, blur: 0.75}
search: {simulations: 16, samples: 16, candidates: 16, leaves: 16, root_temperature: 1.1, c_scale: 0.15}
selfplay: {games: 32, moves: 8, excursions: 0, restart_after: 200, played_out: 0.02}
# After a short warm-up, the robot's first falls fill the replay buffer, and it learns to crawl on its back.
replay: {capacity: 1000000, warmup: 60000, td_steps: 3, td_lambda: 0.7}
reanalyse: {ratio: 0.25, batch_size: 1536, run_length: 16, bootstrap: search}
train:
  minutes: 30
  batch_size: 256
  replay_ratio: 24
  unroll: 1
  optimizer: shampoo
  learning_rate: 3.0e-3
  weight_decay: 0.1
  average_decay: 0.9
  consistency_weight: 1
eval: {games: 8, simulations: 16}
