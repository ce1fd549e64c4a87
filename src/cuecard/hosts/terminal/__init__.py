"""The interactive terminal: a transcript in the normal scrollback, and an input line under it."""
