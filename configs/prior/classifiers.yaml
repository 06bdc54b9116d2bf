_target_: metabelief.priors.continuous.classifiers.Classifiers
_about_: a broad prior for labelling, with up to 100 features and 10 classes
