_target_: metabelief.model.gp.network.FeatureNetwork
_about_: least-squares heads tuned by a transformer, for feature vectors
