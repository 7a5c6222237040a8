"""Turns a run into typed events, and knows where each tensor came from."""
