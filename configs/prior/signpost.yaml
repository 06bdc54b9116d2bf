_target_: metabelief.priors.simulators.navigation.Signpost
_about_: two doors, and a signpost that lies the other way
