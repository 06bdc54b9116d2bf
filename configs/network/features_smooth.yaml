_target_: metabelief.model.gp.network.FeatureNetwork
_about_: the same with plain RBF kernels, for priors over smooth functions
heads: 6
neighbours: 0
rows: 56
adaptive: 0.3
strays: 0.005
plain: true
