_target_: metabelief.model.pooled.network.PooledTransformer
_about_: the default for bandits and MDPs; one token an input
