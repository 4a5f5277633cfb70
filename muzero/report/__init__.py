"""Statistics over episodes, seeds and games, and their presentation as text, tables, figures and HTML."""
