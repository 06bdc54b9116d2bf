_target_: metabelief.priors.bandits.BernoulliBandit
_about_: independent arms that pay 0 or 1
