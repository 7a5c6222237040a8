"""Findings and measurements as terminal text, JSON, SARIF and HTML."""
