_target_: metabelief.priors.finite.rows.BbrlDoubleLoop
_about_: the BBRL benchmark's generalised double loop
