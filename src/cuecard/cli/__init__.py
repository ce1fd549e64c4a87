"""Arguments in, a host or an inspection out. Imports only what the command needs."""
