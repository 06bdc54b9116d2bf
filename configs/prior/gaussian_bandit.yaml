_target_: metabelief.priors.bandits.GaussianBandit
_about_: independent arms with normal rewards
