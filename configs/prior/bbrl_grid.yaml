_target_: metabelief.priors.finite.rows.BbrlGrid
_about_: the BBRL benchmark's grid
