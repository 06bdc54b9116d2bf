_target_: metabelief.priors.finite.rows.SparseMDP
_about_: independent rows with few successors, known rewards
