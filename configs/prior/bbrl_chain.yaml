_target_: metabelief.priors.finite.rows.BbrlChain
_about_: the BBRL benchmark's generalised chain
