_target_: metabelief.priors.rows.BbrlDoubleLoop
_about_: the BBRL benchmark's generalised double loop
