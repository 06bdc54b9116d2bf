"""Logs with states or contexts: read as trajectories, and fitted as a simulator with a code for each task."""
