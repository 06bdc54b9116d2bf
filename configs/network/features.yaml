_target_: metabelief.model.gp.network.FeatureNetwork
_about_: Gaussian processes whose hyperparameters a transformer infers, for feature vectors
