"""Exact posteriors. They judge the learned ones, which never see them."""
