_target_: metabelief.priors.finite.mdps.HierarchicalMDP
_about_: an MDP whose rows share an unknown drift and spread
