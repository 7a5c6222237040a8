"""Runs a script as a supervised child: ranks, shortening and write protection."""
