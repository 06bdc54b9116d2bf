_target_: metabelief.model.gp.network.FeatureNetwork
_about_: the same for classes
heads: 3
layers: 2
neighbours: 0
rows: 100
targets: 48
adaptive: 0.6
