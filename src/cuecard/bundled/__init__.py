"""The tools and features that ship with cuecard, each an extension."""
