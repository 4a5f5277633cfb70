"""The Go task: its network, agent and curriculum, and the analysis of positions and games."""
