_target_: metabelief.priors.finite.tied.ClueBandit
_about_: one good arm, and a poor arm that names it
