_target_: metabelief.priors.bandits.ClickBandit
_about_: related arms with low rates, as in A/B tests
