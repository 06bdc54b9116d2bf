_target_: metabelief.model.causal.network.causal
_about_: the textbook sequence model; one token a step
