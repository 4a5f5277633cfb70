"""The composition root: builds agents, networks and runs from names and settings."""
