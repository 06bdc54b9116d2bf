_target_: metabelief.model.features.FeatureNetwork
_about_: least-squares heads tuned by a transformer, for feature vectors
