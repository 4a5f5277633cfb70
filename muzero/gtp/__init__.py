"""The Go Text Protocol (GTP): a server that makes an agent an engine, and a client that makes an engine an agent."""

from muzero.gtp.client import GtpAgent, create_gnugo_agent, find_gnugo
from muzero.gtp.server import GtpOptions, GtpServer

__all__ = ["GtpAgent", "GtpOptions", "GtpServer", "create_gnugo_agent", "find_gnugo"]
