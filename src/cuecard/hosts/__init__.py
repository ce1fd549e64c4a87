"""The ways to drive a runtime: terminal, print, RPC, ACP and the library."""
