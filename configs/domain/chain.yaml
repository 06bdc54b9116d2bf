_target_: metabelief.priors.domains.Chain
_about_: five states, and a slip that undoes progress
