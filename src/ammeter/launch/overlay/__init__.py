"""Sends a script's writes to a scratch folder, from which it can read them back."""
