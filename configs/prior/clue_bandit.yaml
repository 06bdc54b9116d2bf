_target_: metabelief.priors.tied.ClueBandit
_about_: one good arm, and a poor arm that names it
