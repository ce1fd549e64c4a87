"""The only step that reads files: where they may be, and what they hold."""
