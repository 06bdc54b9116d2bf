_target_: metabelief.priors.finite.mdps.DirichletMDP
_about_: an MDP with independent Dirichlet rows
