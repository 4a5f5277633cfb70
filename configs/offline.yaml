# A single player from recorded episodes, given as data.episodes: every target is searched anew
preset: cartpole
data: {episodes: "???"}  # required
search: {c_scale: 0, min_scale: 0.01}
replay: {td_steps: 3, td_lambda: 0.9}  # the behaviour policy's later actions are far off-policy
reanalyse: {ratio: 0.5, run_length: 32}
train: {average_decay: 0.9, consistency_weight: 1}
