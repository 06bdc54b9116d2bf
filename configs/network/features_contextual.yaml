_target_: metabelief.model.gp.network.FeatureNetwork
_about_: the same with one process and long histories, for contextual bandits
heads: 1
layers: 0
neighbours: 0
rows: 128
strays: 0
