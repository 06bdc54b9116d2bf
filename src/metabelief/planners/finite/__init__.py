"""Exact and near-exact search where states and actions are finite."""
