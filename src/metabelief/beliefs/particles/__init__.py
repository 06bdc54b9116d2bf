"""The particle belief, and what it adds for the planners of finite and of feature spaces."""

from metabelief.beliefs.particles.belief import ParticleBelief as ParticleBelief
