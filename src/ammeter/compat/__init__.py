"""Other libraries' removed APIs, on top of the training library."""
