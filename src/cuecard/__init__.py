"""A terminal agent that delivers every instruction and can show every request."""

__version__ = "0.1.0"
