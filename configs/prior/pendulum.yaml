_target_: metabelief.priors.simulators.pendulum.Pendulum
_about_: Pendulum-v1 with unknown mass, length and wiring
