"""Profiles a running script. `inside` runs in its process; the rest never imports torch."""
