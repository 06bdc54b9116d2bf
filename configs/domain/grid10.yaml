_target_: metabelief.priors.domains.Grid
_about_: the same on 10×10
side: 10
horizon: 2000
