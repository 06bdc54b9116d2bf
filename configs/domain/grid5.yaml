_target_: metabelief.priors.domains.Grid
_about_: a slippery 5×5 grid that pays in the far corner
