"""The file, search and shell tools. Their docstrings are sent with every request, so they are short."""
