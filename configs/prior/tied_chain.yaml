_target_: metabelief.priors.finite.tied.TiedChain
_about_: a chain with one slip chance for all its states
