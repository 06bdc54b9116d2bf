"""Beliefs and planners, measured on paired tasks."""
