"""A family of Gymnasium environments to copy: CartPole with an unknown pole, and a motor that may be reversed.

metabelief train prior=data_gen/cart_poles.py:cart_poles minutes=3 out=runs/poles
metabelief plan  prior=data_gen/cart_poles.py:cart_poles model=runs/poles tasks=20 out=runs/poles-plan
"""

import gymnasium as gym

import metabelief as mb


def cart_pole(length: float, force: float) -> gym.Env:
    env = gym.make("CartPole-v1", max_episode_steps=200)
    cart = env.unwrapped
    cart.length, cart.force_mag = length, force
    cart.polemass_length = cart.masspole * length  # CartPole works this out only once, when it is made
    return env


cart_poles = mb.GymPrior(cart_pole, length=(0.25, 1.0), force=[-10.0, 10.0])  # a range, and a choice
