"""MCP servers as tools. The `mcp` package is slow to import, so only `client` and `results` name it."""
