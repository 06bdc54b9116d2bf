_target_: metabelief.priors.finite.rows.FlatMDP
_about_: independent Dirichlet(1/states) rows, known rewards
