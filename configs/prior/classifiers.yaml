_target_: metabelief.priors.classifiers.Classifiers
_about_: a broad prior for labelling, with up to 100 features and 10 classes
