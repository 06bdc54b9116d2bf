_target_: metabelief.priors.continuous.curves.Steps
_about_: step functions on a line
