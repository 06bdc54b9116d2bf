"""The particle belief, and what it adds for the planners of finite and of feature spaces."""
