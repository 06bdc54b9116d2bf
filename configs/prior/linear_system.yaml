_target_: metabelief.priors.simulators.linear.LinearSystem
_about_: linear dynamics with 8 unknown coefficients, and a quadratic cost
