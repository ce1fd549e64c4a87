"""Messages, one encoder and stream decoder for each wire format, and the transport."""
