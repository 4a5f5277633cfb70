# Shogi: a first half hour on a laptop (needs the openspiel extra)
preset: chess
env: {id: OpenSpiel/shogi}
replay: {capacity: 30000}
