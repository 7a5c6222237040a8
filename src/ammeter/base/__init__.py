"""What every layer shares: undoable patches, source locations, errors and torch's private names."""
