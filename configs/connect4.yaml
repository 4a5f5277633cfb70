# Connect Four: 20 minutes on a laptop (needs the openspiel extra)
algorithm: alphazero
env: {id: OpenSpiel/connect_four(egocentric_obs_tensor=true)}
network: {latent: grid, grid: 64, channels: 32, blocks: 3}
train: {minutes: 20}
