_target_: metabelief.priors.curves.Steps
_about_: step functions on a line
