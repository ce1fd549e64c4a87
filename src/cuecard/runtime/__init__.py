"""The turn loop, the extension seams and delivery. Takes values; reads no settings, prints nothing."""
