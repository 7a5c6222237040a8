"""The table of GPUs, their number formats and their tensor-core arithmetic."""
