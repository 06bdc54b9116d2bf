_target_: metabelief.priors.rows.BbrlGrid
_about_: the BBRL benchmark's grid
