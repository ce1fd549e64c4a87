"""The HTML report: `data` gathers it, `page` writes it, and the scripts in assets/ draw it."""
