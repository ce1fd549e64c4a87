"""Settings, models, trust and extensions on disk, made into a runtime."""
