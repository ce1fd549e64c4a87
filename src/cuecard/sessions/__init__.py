"""The append-only session log, and the record of every request."""
