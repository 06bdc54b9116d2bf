_target_: metabelief.priors.domains.DoubleLoop
_about_: an easy loop beside a better one
