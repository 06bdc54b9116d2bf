_target_: metabelief.model.gp.network.FeatureNetwork
_about_: the same with more processes and layers, for broad priors over functions
heads: 6
layers: 4
width: 48
neighbours: 0
rows: 80
adaptive: 0.75
