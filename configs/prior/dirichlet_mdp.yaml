_target_: metabelief.priors.mdps.DirichletMDP
_about_: an MDP with independent Dirichlet rows
