"""What other agents would load: one module for each, over the same walkers and spans."""
