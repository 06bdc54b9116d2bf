_target_: metabelief.model.causal.network.CausalTransformer
_about_: the textbook sequence model; one token a step
