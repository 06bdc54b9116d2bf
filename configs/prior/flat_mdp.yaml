_target_: metabelief.priors.rows.FlatMDP
_about_: independent Dirichlet(1/states) rows, known rewards
