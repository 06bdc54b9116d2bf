_target_: metabelief.priors.rows.SparseMDP
_about_: independent rows with few successors, known rewards
