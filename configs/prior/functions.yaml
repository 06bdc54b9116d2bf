_target_: metabelief.priors.continuous.functions.Functions
_about_: a broad prior for optimisation, with 1 to 20 inputs
