"""Functions from prompts and requests to views of them."""
