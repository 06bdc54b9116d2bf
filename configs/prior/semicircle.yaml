_target_: metabelief.priors.simulators.navigation.Semicircle
_about_: a point robot, and a sparse reward somewhere on a half circle
