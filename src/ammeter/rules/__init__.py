"""One file per rule: events in, findings out."""
