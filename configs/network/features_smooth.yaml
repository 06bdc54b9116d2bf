_target_: metabelief.model.features.FeatureNetwork
_about_: the same without the components that copy from neighbours
neighbours: 0
adaptive: 0.3
