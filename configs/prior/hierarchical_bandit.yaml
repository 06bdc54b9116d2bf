_target_: metabelief.priors.bandits.HierarchicalBandit
_about_: arms that share an unknown level and spread
