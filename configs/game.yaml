# A small game for two of your own, given as env.id: 10 minutes on a laptop (tic-tac-toe needs the openspiel extra)
task: games
env: {id: OpenSpiel/tic_tac_toe}
