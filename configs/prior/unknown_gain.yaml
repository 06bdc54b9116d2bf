_target_: metabelief.priors.simulators.linear.UnknownGain
_about_: 'dual control: steer x to 0 through an unknown gain'
