# Atari at the scale of the MuZero paper, for a cluster (never run at this size)
env: {id: ALE/Pong-v5, frames: 32, action_planes: true, clip_rewards: false, life_loss: false}
network: {latent: grid, channels: 256, width: 256, grid: 6, stem_blocks: 2, blocks: 16, dynamics_blocks: 16}
search: {policy: puct, simulations: 50, dirichlet_alpha: 0.25}
selfplay: {games: 350, moves: 200}
replay: {capacity: 25000000, warmup: 200000, priority_alpha: 1, td_steps: 10, td_lambda: 1}
train: {steps: 1000000, batch_size: 1024, replay_ratio: 0.1, unroll: 5, learning_rate: 3.0e-4}
eval: {simulations: 50}
checkpoint: {seconds: 3600}
