"""The part of the launcher that lives in the script's own processes."""
