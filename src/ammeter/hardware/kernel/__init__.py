"""The compiled form of `hardware.reference`, for whole matrices. Importing its modules needs numba."""
