"""Instruction files in, a prompt with sources out. Synchronous, and never on the network."""
